"""python -m published [MODEL ...]: run the real models, and print expected beside measured."""

import json
import runpy
import sys
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from published.checks import Experiment
from published.gpt2 import BLOCK0, RAW
from published.one_layer import ONE_LAYER
from published.two_layer import TWO_LAYERS
from qkov.store.run import Run

ROOT = Path(__file__).resolve().parent.parent
EXPERIMENTS = (ONE_LAYER, TWO_LAYERS, RAW, BLOCK0)


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _run_stage(name: str) -> None:
    runpy.run_path(str(ROOT / f"stages/{name}.py"), run_name="__main__")


def check(experiment: Experiment) -> Counter[str]:
    """In a folder of its own, so that the project's parameters and results stay as they are."""
    params: dict[str, Any] = {
        name: {} for name in ("factor", "eigen", "tables", *experiment.stages)
    }
    params |= {"model": {"name": experiment.model}, "corpus": {"path": str(ROOT / "data/corpus")}}
    verdicts: Counter[str] = Counter()
    print(f"\n{experiment.model}")
    with TemporaryDirectory() as folder, chdir(folder):
        Path("params.yaml").write_text(json.dumps(params | experiment.params))
        try:
            _run_stage("fetch")
        except SystemExit as reason:
            print(f"  not run: {len(experiment.figures)} figures. {reason}")
            return Counter({"not run": len(experiment.figures)})
        for stage in ("factor", *experiment.stages):
            _run_stage(stage)
        run = Run()
        for figure in experiment.figures:
            measured = figure.measure(run)
            verdicts[verdict := figure.verdict(measured)] += 1
            print(
                f"  {verdict:5}  {figure.name:40}  expected {_shown(figure.expected):10}  "
                f"measured {_shown(measured)}"
            )
    return verdicts


def main(models: list[str]) -> int:
    known = sorted({experiment.model for experiment in EXPERIMENTS})
    if unknown := set(models) - set(known):
        sys.exit(
            f"No published figures for {', '.join(sorted(unknown))}. Choose from "
            f"{', '.join(known)}."
        )
    total = sum(
        (check(one) for one in EXPERIMENTS if one.model in (models or known)), Counter[str]()
    )
    print(
        f"\npass: {total['pass']}, FAIL: {total['FAIL']}, shown only: {total['shown']}, not run: "
        f"{total['not run']}"
    )
    return int(total["FAIL"] > 0 or not total["pass"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
