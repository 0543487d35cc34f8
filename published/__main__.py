"""python -m published [MODEL ...]: run the real models, and print expected beside measured."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from published.checks import Experiment, Figure, Value
from published.gpt2 import BLOCK0, COMPOSITION, RAW
from published.gpt2_graphs import GRAPHS
from published.gpt2_neurons import NEURONS
from published.gpt2_traces import TRACES
from published.one_layer import ONE_LAYER
from published.stages import ROOT
from published.two_layer import TWO_LAYERS
from qkov.params.reading import read_yaml
from qkov.store.run import Run

EXPERIMENTS = (ONE_LAYER, TWO_LAYERS, RAW, BLOCK0, COMPOSITION, GRAPHS, TRACES, NEURONS)


def _write_params(experiment: Experiment, folder: Path) -> None:
    params: dict[str, Any] = read_yaml(ROOT / "params.yaml") | {"prompts": {}}
    params["model"]["name"] = experiment.model
    params["corpus"]["path"] = str(ROOT / "data/corpus")
    for section, values in experiment.params.items():
        params[section] |= values
    (folder / "params.yaml").write_text(json.dumps(params))


def _run_stages(stages: list[str], folder: Path) -> str | None:
    """None if they all ran, and otherwise the error of the one that failed."""
    done = subprocess.run(
        [sys.executable, "-m", "published.stages", *stages],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        text=True,
    )
    return done.stderr.strip() if done.returncode else None


def _shown(value: Value) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _judge(figure: Figure, run: Run) -> str:
    """Print the figure's line, and give its verdict."""
    measured = figure.measure(run)
    verdict = figure.verdict(measured)
    print(
        f"  {verdict:5}  {figure.name:40}  expected {_shown(figure.expected):10}  "
        f"measured {_shown(measured)}"
    )
    return verdict


def check(experiment: Experiment) -> Counter[str]:
    """In a folder of its own, so that the project's parameters and results stay as they are."""
    print(f"\n{experiment.model}", flush=True)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_params(experiment, folder)
        if (error := _run_stages(["fetch"], folder)) is not None:
            print(f"  not run: {len(experiment.figures)} figures. {error}")
            return Counter({"not run": len(experiment.figures)})
        if (error := _run_stages(["factor", *experiment.stages], folder)) is not None:
            sys.exit(error)
        run = Run(folder / "data")
        return Counter(_judge(figure, run) for figure in experiment.figures)


def main(models: list[str]) -> int:
    known = sorted({experiment.model for experiment in EXPERIMENTS})
    if unknown := set(models) - set(known):
        sys.exit(
            f"No published figures for {', '.join(sorted(unknown))}. Choose from "
            f"{', '.join(known)}."
        )
    total: Counter[str] = Counter()
    for experiment in EXPERIMENTS:
        if experiment.model in (models or known):
            total += check(experiment)
    print(
        f"\npass: {total['pass']}, FAIL: {total['FAIL']}, shown only: {total['shown']}, not run: "
        f"{total['not run']}"
    )
    return int(total["FAIL"] > 0 or not total["pass"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
