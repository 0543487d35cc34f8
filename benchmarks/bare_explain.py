"""Given MODEL and TEXT: what `qkov explain` gives, as one would write it in TransformerLens.

It prints JSON, with the seconds that the first look and the effects took once the model was loaded.
The means are the text's own, which spares it a corpus.
"""

import json
import sys
import time
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.bare_lens import load

RUNS = 62  # as many as qkov makes for 32 tokens


def first_look(model: Any, ids: Tensor) -> tuple[int, float, dict[tuple[str, int], float], Any]:
    logits, cache = model.run_with_cache(ids)
    probability, answer = logits[0, -1].softmax(-1).max(-1)
    direction = model.W_U[:, answer] / cache["ln_final.hook_scale"][0, -1]
    pushes: dict[tuple[str, int], float] = {}
    for layer in range(model.cfg.n_layers):
        z = f"blocks.{layer}.attn.hook_z"
        of_heads = torch.einsum(
            "hd,hdm,m->h", cache[z][0, -1], model.blocks[layer].attn.W_O, direction
        )
        pushes |= {(z, head): float(push) for head, push in enumerate(of_heads)}
        mlp = f"blocks.{layer}.hook_mlp_out"
        pushes[mlp, -1] = float(cache[mlp][0, -1] @ direction)
    return int(answer), float(probability), pushes, cache


def to_mean(head: int, value: Tensor, hook: object) -> Tensor:
    own = value[:, 1:] if head < 0 else value[:, 1:, head]
    own[:] = own.mean(1, keepdim=True)
    return value


@torch.no_grad()
def main(folder: str, text: str) -> None:
    model = load(folder)
    ids = model.to_tokens(text, prepend_bos=True)
    model(ids[:, :2])
    start = time.perf_counter()
    answer, probability, pushes, _ = first_look(model, ids)
    looked = time.perf_counter()
    log_p = []
    for name, head in sorted(pushes, key=lambda part: -abs(pushes[part]))[:RUNS]:
        logits = model.run_with_hooks(ids, fwd_hooks=[(name, partial(to_mean, head))])
        log_p.append(float(logits[0, -1].log_softmax(-1)[answer]))
    seconds = {"first": looked - start, "effects": time.perf_counter() - start}
    print(json.dumps({"probability": probability, "push": max(pushes.values()), **seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
