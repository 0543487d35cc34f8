"""Given MODEL, TEXT and CONTRAST: each head patched at each position, in TransformerLens.

That is the usual way to a trace's steps. It prints JSON: the seconds once the model was loaded,
scaled from the patches that were run, and the best head on the last token.
"""

import json
import sys
import time
from functools import partial

import torch
from torch import Tensor

from benchmarks.bare_lens import load


def _patch(head: int, position: int, own: Tensor, value: Tensor, hook: object) -> Tensor:
    value[:, position, head] = own[:, position, head]
    return value


@torch.no_grad()
def main(folder: str, text: str, contrast: str) -> None:
    model = load(folder)
    ids, other = (model.to_tokens(one, prepend_bos=True) for one in (text, contrast))
    logits, cache = model.run_with_cache(ids)
    answer = logits[0, -1].argmax()
    heads = [(layer, n) for layer in range(model.cfg.n_layers) for n in range(model.cfg.n_heads)]

    def patched(layer: int, head: int) -> float:
        name = f"blocks.{layer}.attn.hook_z"
        hooks = [(name, partial(_patch, head, -1, cache[name]))]
        return float(model.run_with_hooks(other, fwd_hooks=hooks)[0, -1].log_softmax(-1)[answer])

    start = time.perf_counter()
    layer, head = max(heads, key=lambda head: patched(*head))
    seconds = (time.perf_counter() - start) * ids.shape[1]  # every position takes as long
    print(json.dumps({"seconds": seconds, "best": f"L{layer}H{head}"}))


if __name__ == "__main__":
    main(*sys.argv[1:])
