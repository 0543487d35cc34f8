"""bare_lens.py MODEL TEXT: the likeliest next token's probability, through TransformerLens."""

import sys
from typing import Any

import torch
from transformer_lens.model_bridge import TransformerBridge


def load(folder: str) -> Any:
    bridge = TransformerBridge.boot_transformers(folder, device="cpu", dtype=torch.float32)
    bridge.enable_compatibility_mode(disable_warnings=True)
    return bridge


if __name__ == "__main__":
    with torch.no_grad():
        logits = load(sys.argv[1])(sys.argv[2], prepend_bos=True)
    print(float(logits[0, -1].softmax(-1).max()))
