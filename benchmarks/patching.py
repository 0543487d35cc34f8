"""Exact output patching of every head, beside TransformerLens, and how it grows with the rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from benchmarks.inputs import MODEL
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from qkov.analyses.patching.measure import Measurements
from qkov.inputs.tasks import Row, encode_task, read_task
from qkov.models.run.model import Model

TASK, FLAT_MEMORY = Path("data/tasks/ioi.yaml"), 1.25


def lines(quick: bool) -> Iterator[Line]:
    model = Model.load()
    rows, _ = encode_task(read_task("ioi", TASK), model.vocabulary, model.arch.context)
    alike = [row for row in rows if len(row.text) == len(rows[0].text)][: 1 if quick else 8]
    work, name = f"Patching, {len(alike)} rows", "get_act_patch_attn_head_out"
    ours = measure(with_qkov, alike)
    if quick:
        yield Line(work, name, ours, None, "faster", 10, note="the peer has no quick size")
        return
    peer = measure(with_lens, alike)
    agrees = torch.allclose(ours.answer, peer.answer, atol=1e-4)
    yield Line(work, name, ours, peer, "faster", 10, agrees, "loading is not timed on either side")
    base, grown = measure(with_qkov, rows), measure(with_qkov, 10 * rows)
    agrees = torch.allclose(base.answer, grown.answer, atol=1e-4)
    work, name = f"Patching, {10 * len(rows)} rows", f"{len(rows)} rows"
    yield Line(
        work,
        f"10 times {name}",
        grown,
        replace(base, seconds=10 * base.seconds),
        "time",
        1.25,
        agrees,
    )
    yield Line(work, name, grown, base, "memory", FLAT_MEMORY)


def with_qkov(rows: list[Row]) -> Timed:
    model = Model.load()
    outputs = pd.DataFrame(model.arch.heads()).assign(site="output")
    return timed(lambda: torch.tensor(Measurements(model, rows).sites(outputs)["effect"].tolist()))


def with_lens(rows: list[Row]) -> Timed:
    from transformer_lens.patching import get_act_patch_attn_head_out_all_pos

    from benchmarks.bare_lens import load

    texts, contrasts, answers, others = (torch.tensor(part) for part in zip(*rows, strict=True))

    def lead(logits: torch.Tensor) -> torch.Tensor:
        last = logits[:, -1]
        return (last.gather(1, answers[:, None]) - last.gather(1, others[:, None])).mean()

    def effects() -> torch.Tensor:
        logits, cache = bridge.run_with_cache(texts)
        clean, contrast = lead(logits), lead(bridge(contrasts))
        patched: torch.Tensor = get_act_patch_attn_head_out_all_pos(bridge, contrasts, cache, lead)
        return ((patched - contrast) / (clean - contrast)).ravel()

    with torch.no_grad():
        bridge = load(str(MODEL))
        return timed(effects)
