"""bare_transformers.py MODEL TEXT: the likeliest next token's probability, with no other help."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

if __name__ == "__main__":
    _, folder, text = sys.argv
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]
    with torch.no_grad():
        logits = model(torch.tensor([ids])).logits
    print(float(logits[0, -1].softmax(-1).max()))
