"""A training run from start to end, resumable at any point.

It trains a tokenizer, takes the recipe's steps, and writes a folder that `model.name` accepts.
"""

import hashlib
import io
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import cross_entropy

from qkov.inputs.text import text_files
from qkov.models.train.data import IGNORED, Ids, after_bos, batch, split_text, train_tokenizer
from qkov.models.train.network import Network
from qkov.models.train.recipe import BOS, Recipe
from qkov.runtime.device import choose_device
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_bytes, write_json, write_text

EMBEDDING_RATE = 1e-2
ATTENTION_RATE = 2e-3
RAMP_STEPS = 100  # or a tenth of a short run
CPU_LOGIT_ROWS = 256  # so many rows' logits stay in the cache, and a whole batch's do not
HELD_OUT_WINDOWS = 512
STATE = "resume.pt"
SAVE_SECONDS = 30  # between saves of that file
EVALUATIONS = 20  # of the held-out loss, in a whole run

# Called after every step with its number, its loss and, now and then, the held-out loss.
Observer = Callable[[int, float, float | None], None]


def _optimiser(network: Network) -> torch.optim.AdamW:
    embeddings = [W for W in (network.W_E, network.W_U, network.W_pos) if W.requires_grad]
    groups = [
        {"params": embeddings, "peak": EMBEDDING_RATE, "weight_decay": 0.02},
        {"params": list(network.blocks.parameters()), "peak": ATTENTION_RATE, "weight_decay": 0.1},
        {"params": [network.b_U], "peak": ATTENTION_RATE, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)


def _rate(recipe: Recipe, step: int) -> float:
    """The share of the peak learning rate: a short ramp, then linear decay over the text steps."""
    ramp = (step + 1) / min(RAMP_STEPS, recipe.total_steps / 10)
    decay = (recipe.total_steps - step) / recipe.steps
    return min(1.0, ramp, decay)


class Training:
    """A network that is being trained, with its text, and the number of steps that it has had."""

    def __init__(self, files: list[Path], column: str | None, recipe: Recipe) -> None:
        self.recipe = recipe
        self.device = choose_device()
        self.tokenizer = train_tokenizer(files, recipe.vocab, column)
        self.vocab = self.tokenizer.get_vocab_size()
        self.text = split_text(files, self.tokenizer, recipe.context, column)
        text_hash = hashlib.sha256(self.text.train.tobytes()).hexdigest()
        self.identity = asdict(recipe) | {"text": text_hash}  # what a resumed run must share

        torch.manual_seed(recipe.seed)
        counts = np.bincount(self.text.train, minlength=self.vocab)
        self.network = Network(recipe, torch.from_numpy(counts)).to(self.device)
        self.optimiser = _optimiser(self.network)
        self.step = 0

    def _tensor(self, ids: Ids) -> Tensor:
        return torch.from_numpy(ids).to(self.device)

    def advance(self) -> float:
        """Take one step, and give its loss."""
        inputs, targets = map(self._tensor, batch(self.text, self.recipe, self.vocab, self.step))
        scored = targets != IGNORED
        precision = torch.autocast(self.device.type, torch.bfloat16, enabled=self.recipe.bits == 16)
        with precision:
            final = self.network(inputs)[scored]
        # The loss goes back through the unembedding piece by piece, and through the rest at once.
        rows = CPU_LOGIT_ROWS if self.device.type == "cpu" else len(final)
        pieces = [piece.detach().requires_grad_() for piece in final.split(rows)]
        total = 0.0
        for piece, wanted in zip(pieces, targets[scored].split(rows), strict=True):
            with precision:
                logits = self.network.logits(piece)
                loss = cross_entropy(logits, wanted, reduction="sum") / len(final)
            torch.autograd.backward(loss)
            total += loss.item()
        final.backward(torch.cat([piece.grad for piece in pieces if piece.grad is not None]))
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), max_norm=1.0)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * _rate(self.recipe, self.step)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.step += 1
        return total

    @torch.no_grad()
    def held_out_loss(self) -> float:
        """Mean loss in nats per token, on evenly spaced held-out windows."""
        stride = math.ceil(len(self.text.held_out) / HELD_OUT_WINDOWS)
        windows = self.text.held_out[::stride]
        losses = []
        for inputs, targets in zip(after_bos(windows), windows, strict=True):
            final = self.network(self._tensor(inputs)[None])[0]
            losses.append(cross_entropy(self.network.logits(final), self._tensor(targets)))
        return torch.stack(losses).mean().item()

    def save_state(self, folder: Path) -> None:
        state = {
            "identity": self.identity,
            "step": self.step,
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
        }
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_bytes(folder / STATE, buffer.getvalue())

    def restore(self, state: dict[str, Any], folder: Path) -> None:
        saved = state["identity"]
        if changed := [key for key, value in self.identity.items() if value != saved.get(key)]:
            raise QkovError(
                f"{folder} holds an unfinished run that differs in: {', '.join(changed)}. "
                "Repeat its command to resume it, or train into a new folder."
            )
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.step = state["step"]

    def write_model(self, folder: Path) -> float:
        """Write the model as it now is, and give its held-out loss."""
        loss = round(self.held_out_loss(), 4)
        config = {
            "attn_only": True,
            "n_layers": self.recipe.layers,
            "n_heads": self.recipe.heads,
            "d_model": self.recipe.d_model,
            "d_head": self.recipe.d_head,
            "n_ctx": self.recipe.context,
            "d_vocab": self.vocab,
            "normalization_type": "LN",
        }
        result = {"step": self.step, "train_tokens": len(self.text.train), "held_out_loss": loss}
        write_bytes(folder / "model.safetensors", save(self.network.checkpoint()))
        write_text(folder / "tokenizer.json", self.tokenizer.to_str())
        write_json(folder / "tokenizer_config.json", {"bos_token": BOS})
        write_json(folder / "training.json", {"recipe": asdict(self.recipe), **result})
        write_json(folder / "config.json", config)  # last: only a whole model has one
        return loss


def _card(recipe: Recipe, train_tokens: int, held_out_loss: float) -> str:
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in asdict(recipe).items())
    return (
        f"# A {recipe.layers}-layer attention-only model\n\n"
        f"Trained on {train_tokens:,} tokens, to a held-out loss of "
        f"{held_out_loss:.3f} nats per token.\n\n"
        f"```sh\nqkov train TEXT FOLDER {flags}\n```\n"
    )


def _saved_state(folder: Path) -> dict[str, Any] | None:
    if (folder / STATE).exists():
        state: dict[str, Any] = torch.load(folder / STATE, map_location="cpu", weights_only=True)
        return state
    if folder.exists() and any(file.suffix != ".partial" for file in folder.iterdir()):
        raise QkovError(f"{folder} is not empty. Train into a new folder, or remove this one.")
    return None


def _take_steps(training: Training, folder: Path, checkpoint_every: int, observe: Observer) -> None:
    total_steps = training.recipe.total_steps
    evaluate_every = max(1, total_steps // EVALUATIONS)
    if checkpoint_every and training.step == 0:
        training.write_model(folder / "checkpoints/step-0")
    saved_at = time.monotonic()
    while training.step < total_steps:
        loss = training.advance()
        if checkpoint_every and training.step % checkpoint_every == 0:
            training.write_model(folder / f"checkpoints/step-{training.step}")
        if time.monotonic() - saved_at > SAVE_SECONDS:
            training.save_state(folder)
            saved_at = time.monotonic()
        is_due = training.step % evaluate_every == 0
        observe(training.step, loss, training.held_out_loss() if is_due else None)


def train(
    text_path: Path,
    folder: Path,
    recipe: Recipe,
    checkpoint_every: int,
    observe: Observer,
    column: str | None = None,
) -> float:
    """Train, or go on from where the same call was interrupted. Returns the held-out loss."""
    files = text_files(text_path, "TEXT")
    state = _saved_state(folder)
    torch.set_flush_denormal(True)  # sharp attention makes many, and CPUs are slow with them
    training = Training(files, column, recipe)
    if state:
        training.restore(state, folder)
    training.save_state(folder)
    _take_steps(training, folder, checkpoint_every, observe)

    # Round as the file will, so that the stated loss is that of the stored weights.
    training.network.half().float()
    loss = training.write_model(folder)
    write_text(folder / "README.md", _card(recipe, len(training.text.train), loss))
    (folder / STATE).unlink()
    return loss
