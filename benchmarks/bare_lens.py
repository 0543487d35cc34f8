"""bare_lens.py MODEL TEXT: the likeliest next token's probability, through TransformerLens."""

import sys

import torch
from transformer_lens.model_bridge import TransformerBridge


def load(folder: str) -> TransformerBridge:
    bridge = TransformerBridge.boot_transformers(folder, device="cpu", dtype=torch.float32)
    bridge.enable_compatibility_mode(disable_warnings=True)
    return bridge


if __name__ == "__main__":
    _, folder, text = sys.argv
    with torch.no_grad():
        logits = load(folder)(text, prepend_bos=True)
    print(float(logits[0, -1].softmax(-1).max()))
