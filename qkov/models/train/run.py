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
from qkov.models.train.folder import TrainingResult, write_card, write_model
from qkov.models.train.network import Network
from qkov.models.train.optimise import held_out_loss, make_optimiser, take_step
from qkov.models.train.recipe import Recipe
from qkov.runtime.device import choose_device
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_bytes

STATE = "resume.pt"
SAVE_SECONDS = 30  # between saves of that file
EVALUATIONS = 20  # of the held-out loss, in a whole run

# Called after every step with its number, its loss and, now and then, the held-out loss.
Observer = Callable[[int, float, float | None], None]


class Training:
    """A network that is being trained, with its text, and the number of steps that it has had."""

    def __init__(
        self, files: list[Path], column: str | None, recipe: Recipe, device: torch.device
    ) -> None:
        self.recipe = recipe
        self.tokenizer = train_tokenizer(files, recipe.vocab, column)
        self.vocab = self.tokenizer.get_vocab_size()
        self.text = split_text(files, self.tokenizer, recipe.context, column)
        text_hash = hashlib.sha256(self.text.train.tobytes()).hexdigest()
        self.identity = asdict(recipe) | {"text": text_hash}  # what a resumed run must share

        torch.manual_seed(recipe.seed)
        counts = np.bincount(self.text.train, minlength=self.vocab)
        self.network = Network(recipe, torch.from_numpy(counts)).to(device)
        self.optimiser = make_optimiser(self.network)
        self.step = 0

    def advance(self) -> float:
        """Take one step, and give its loss."""
        data = batch(self.text, self.recipe, self.vocab, self.step)
        loss = take_step(self.network, self.optimiser, self.recipe, self.step, data)
        self.step += 1
        return loss

    def held_out_loss(self) -> float:
        return held_out_loss(self.network, self.text.held_out)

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

    def write_model(self, folder: Path) -> TrainingResult:
        loss = round(self.held_out_loss(), 4)
        result = TrainingResult(
            step=self.step, train_tokens=len(self.text.train), held_out_loss=loss
        )
        write_model(folder, self.network, self.tokenizer, self.recipe, result)
        return result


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
    training = Training(files, column, recipe, choose_device())
    if state:
        training.restore(state, folder)
    training.save_state(folder)
    _take_steps(training, folder, checkpoint_every, observe)

    # Round as the file will, so that the stated loss is that of the stored weights.
    training.network.half().float()
    result = training.write_model(folder)
    write_card(folder, recipe, result)
    (folder / STATE).unlink()
    return result.held_out_loss
