"""`Circuits.run` on many texts, beside TransformerLens's `run_with_cache`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.inputs import MODEL
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from qkov.api import Circuits

N_TEXTS = 256
WORDS = range(6, 22)  # in a text, in turn
PEER_BATCH = 32
HOOKS = ["blocks.8.hook_resid_pre", "blocks.7.attn.hook_z", "blocks.0.mlp.hook_post"]


def _texts(count: int) -> list[str]:
    words = Path("data/corpus/story.txt").read_text("utf-8").split()
    return [" ".join(words[3 * n :][: WORDS[n % len(WORDS)]]) for n in range(count)]


def lines(quick: bool) -> Iterator[Line]:
    texts = _texts(4 if quick else N_TEXTS)
    work = f"run, {len(texts)} texts"
    ours = measure(with_qkov, texts)
    if quick:
        yield Line(work, "run_with_cache", ours, None, "faster", 1, note="no quick size")
        return
    for name, stops_early in {
        "run_with_cache": False,
        "the same, with stop_at_layer": True,
    }.items():
        peer = measure(with_lens, texts, stops_early)
        agrees = np.allclose(ours.answer, peer.answer, rtol=1e-3, atol=1e-2)
        yield Line(work, name, ours, peer, "faster", 1, agrees)


def with_qkov(texts: list[str]) -> Timed:
    """The answer is `resid8` on each text's last token."""
    circuits = Circuits()
    circuits.predict(texts[0])  # which loads the model
    seconds, runs = timed(lambda: circuits.run(texts, keep=["resid8", "L7H4", "MLP0N1175"]))
    return seconds, np.stack([kept["resid8"][-1] for kept in runs])


def with_lens(texts: list[str], stops_early: bool) -> Timed:
    """It keeps only those three sites, in padded batches."""
    from benchmarks.bare_lens import load

    def last_streams() -> list[torch.Tensor]:
        streams = []
        for start in range(0, len(texts), PEER_BATCH):
            batch = texts[start : start + PEER_BATCH]
            ids = bridge.to_tokens(batch, prepend_bos=True, padding_side="right")
            stop = {"stop_at_layer": 9} if stops_early else {}
            _, cache = bridge.run_with_cache(ids, names_filter=HOOKS, **stop)
            lasts = (ids[:, 1:] != bridge.tokenizer.pad_token_id).sum(1)
            streams.append(cache[HOOKS[0]][range(len(batch)), lasts])
        return streams

    with torch.no_grad():
        bridge = load(str(MODEL))
        bridge(texts[0])  # so that its weights are in memory too
        seconds, streams = timed(last_streams)
    return seconds, torch.cat(streams).numpy()
