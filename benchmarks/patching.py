"""`Circuits.patch` on every head's output, beside TransformerLens, and with more rows."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from benchmarks.inputs import MODEL
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from benchmarks.tasks import Cells, as_cells, ioi_rows
from qkov.api import Circuits
from qkov.inputs.tasks import Row

N_ROWS = 8
GROWTH = 10
FLAT = 1.25  # the most that memory, and the time for each row, may grow by
PEER = "get_act_patch_attn_head_out"


def lines(quick: bool) -> Iterator[Line]:
    rows = ioi_rows()
    same_length = [row for row in rows if len(row.text) == len(rows[0].text)]  # as the peer needs
    chosen = same_length[: 1 if quick else N_ROWS]
    work = f"Patching, {len(chosen)} rows"
    ours = measure(with_qkov, as_cells(chosen))
    if quick:
        yield Line(work, PEER, ours, None, "faster", 10, note="the peer has no quick size")
        return
    peer = measure(with_lens, chosen)
    agrees = torch.allclose(ours.answer, peer.answer, atol=1e-4)
    note = "loading is not timed on either side"
    yield Line(work, PEER, ours, peer, "faster", 10, agrees, note)

    task = as_cells(rows[: 2 * N_ROWS])
    once = measure(with_qkov, task)
    grown = measure(with_qkov, GROWTH * task)
    agrees = torch.allclose(once.answer, grown.answer, atol=1e-4)
    work = f"Patching, {GROWTH * len(task)} rows"
    in_proportion = replace(once, seconds=GROWTH * once.seconds)
    yield Line(work, f"{GROWTH} times {len(task)} rows", grown, in_proportion, "time", FLAT, agrees)
    yield Line(work, f"{len(task)} rows", grown, once, "memory", FLAT)


def with_qkov(rows: list[Cells]) -> Timed:
    circuits = Circuits()
    circuits.attention(rows[0][0])  # which loads the model
    return timed(lambda: torch.tensor(circuits.patch(rows, sites=["output"])["effect"].tolist()))


def with_lens(rows: list[Row]) -> Timed:
    from transformer_lens.patching import get_act_patch_attn_head_out_all_pos

    from benchmarks.bare_lens import load

    texts = torch.tensor([row.text for row in rows])
    contrasts = torch.tensor([row.contrast for row in rows])
    answers = torch.tensor([row.answer for row in rows])
    others = torch.tensor([row.versus for row in rows])

    def lead(logits: torch.Tensor) -> torch.Tensor:
        last = logits[:, -1]
        return (last.gather(1, answers) - last.gather(1, others)).mean()

    def effects() -> torch.Tensor:
        logits, cache = bridge.run_with_cache(texts)
        on_text = lead(logits)
        on_contrast = lead(bridge(contrasts))
        patched: torch.Tensor = get_act_patch_attn_head_out_all_pos(bridge, contrasts, cache, lead)
        return ((patched - on_contrast) / (on_text - on_contrast)).ravel()

    with torch.no_grad():
        bridge = load(str(MODEL))
        bridge(texts[:1])  # so that its weights are in memory too
        return timed(effects)
