"""A training run from start to end, resumable at any point."""

import hashlib
import io
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qkov.inputs.text import text_files
from qkov.models.train.data import batch, split_text, train_tokenizer
from qkov.models.train.folder import write_card, write_model
from qkov.models.train.network import Network
from qkov.models.train.optimise import held_out_loss, make_optimiser, take_step
from qkov.models.train.recipe import Recipe
from qkov.runtime.device import choose_device
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_bytes

STATE = "resume.pt"
SAVE_SECONDS = 30
EVALUATIONS = 20

# Called after every step with its number, its loss and, now and then, the held-out loss.
Observer = Callable[[int, float, float | None], None]


def _saved_state(folder: Path) -> dict[str, Any] | None:
    if (folder / STATE).exists():
        state: dict[str, Any] = torch.load(folder / STATE, map_location="cpu", weights_only=True)
        return state
    if folder.exists() and any(file.suffix != ".partial" for file in folder.iterdir()):
        raise QkovError(f"{folder} is not empty. Train into a new folder, or remove this one.")
    return None


def train(
    text_path: Path, folder: Path, recipe: Recipe, checkpoint_every: int, observe: Observer
) -> float:
    """Train, or go on from where the same call was interrupted. Returns the held-out loss."""
    files = text_files(text_path, "TEXT")
    state = _saved_state(folder)
    device = choose_device()
    tokenizer = train_tokenizer(files, recipe.vocab)
    vocab = tokenizer.get_vocab_size()
    text = split_text(files, tokenizer, recipe.context)
    identity = {**asdict(recipe), "text": hashlib.sha256(text.train.tobytes()).hexdigest()}

    torch.set_flush_denormal(True)  # sharp attention makes many, and CPUs are slow with them
    torch.manual_seed(recipe.seed)
    network = Network(recipe, torch.from_numpy(np.bincount(text.train, minlength=vocab))).to(device)
    optimiser = make_optimiser(network)
    done = 0
    if state:
        if changed := [key for key in identity if identity[key] != state["identity"].get(key)]:
            raise QkovError(
                f"{folder} holds an unfinished run that differs in: {', '.join(changed)}. "
                "Repeat its command to resume it, or train into a new folder."
            )
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["step"]

    def save_state(step: int) -> None:
        buffer = io.BytesIO()
        parts = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
        torch.save({"identity": identity, "step": step, **parts}, buffer)
        write_bytes(folder / STATE, buffer.getvalue())

    def record(step: int) -> dict[str, Any]:
        loss = round(held_out_loss(network, text.held_out), 4)
        return {"step": step, "train_tokens": len(text.train), "held_out_loss": loss}

    save_state(done)
    if checkpoint_every and not done:
        write_model(folder / "checkpoints/step-0", network, tokenizer, recipe, record(0))
    saved_at = time.monotonic()
    for step in range(done + 1, recipe.total_steps + 1):
        loss = take_step(network, optimiser, recipe, step - 1, batch(text, recipe, vocab, step - 1))
        if checkpoint_every and step % checkpoint_every == 0:
            checkpoint = folder / "checkpoints" / f"step-{step}"
            write_model(checkpoint, network, tokenizer, recipe, record(step))
        if time.monotonic() - saved_at > SAVE_SECONDS:
            save_state(step)
            saved_at = time.monotonic()
        due = step % max(1, recipe.total_steps // EVALUATIONS) == 0
        observe(step, loss, held_out_loss(network, text.held_out) if due else None)

    # Round as the file will, so that the stated loss is that of the stored weights.
    network.half().float()
    final = record(recipe.total_steps)
    write_model(folder, network, tokenizer, recipe, final)
    write_card(folder, recipe, final)
    (folder / STATE).unlink()
    return float(final["held_out_loss"])
