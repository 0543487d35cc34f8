"""Do the processed weights rebuild what the published model computes?

A wrong table looks just like a right one, so a model that fails here is refused.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.vocabulary import Vocabulary
from qkov.models.load.fold import as_read
from qkov.models.run.hooks import Recorded
from qkov.models.run.model import Model
from qkov.models.run.norms import centre
from qkov.runtime.errors import QkovError

TOLERANCE = 2e-3
SAMPLE = 'The keeper lit the lamp at six, and by 9:40 the keeper saw two ships.\n"Ralph!" x = f(x)'


class Reference(NamedTuple):
    """A run of the unprocessed model, by code that is not qkov's."""

    ids: list[int]
    stream: list[Float[Tensor, "pos d_model"]]  # before each layer, and at the end
    patterns: list[Float[Tensor, "head pos pos"]]
    written: list[Float[Tensor, "pos d_model"]]  # by each layer's heads
    logits: Float[Tensor, "pos rows"]


def refuse(family: str, reason: str) -> QkovError:
    return QkovError(
        f"params.yaml: model.name: the {family} architecture is refused: {reason}. "
        "Choose a model of a kind that docs/models.md lists."
    )


def sample_ids(vocabulary: Vocabulary, context: int) -> list[int]:
    return (vocabulary.start + vocabulary.encode(SAMPLE))[:context]


def _error(rebuilt: Tensor, real: Tensor, size: Tensor) -> Tensor:
    """Each row's error, relative to the same row of `size`."""
    return torch.div((rebuilt - real).norm(dim=-1), size.norm(dim=-1).clamp(min=1e-12))


def _layer_errors(model: Model, layer: int, real: Reference) -> dict[str, Tensor]:
    """Each part starts from the real values, so that one part's error is not blamed on the next."""
    before = real.stream[layer]
    after = real.stream[layer + 1]
    real_pattern = real.patterns[layer]
    ours = Recorded()

    def swap_pattern(_: int, pattern: Tensor) -> Tensor:
        ours.pattern.append(pattern)
        return real_pattern

    hooks = ours.recorders(["query", "key", "output"], {})
    hooks["pattern"] = swap_pattern
    our_after = model.run_layer(layer, before, **hooks)
    our_written = as_read(model.arch, model.attention.project_out(layer, ours.output[0]))
    our_added = as_read(model.arch, our_after - before)

    # Rounding scores to float32 accounts for nothing in most models. Pythia's reach 75,000, where
    # the model's own attention differs by 0.002 between float32 and float64.
    scores = ours.query[0] @ ours.key[0].mT * model.arch.layers[layer].scale
    rounding = 2 * torch.finfo(torch.float32).eps * scores.tril().abs().amax(-1)
    pattern_error = _error(ours.pattern[0], real_pattern, real_pattern)
    # What a block adds is a difference of larger vectors, and carries their rounding error.
    carried = 1e-3 * (before.abs() + after.abs())
    written = as_read(model.arch, real.written[layer])
    added = as_read(model.arch, after - before)
    return {
        "attention patterns": (pattern_error - rounding).clamp(min=0),
        "head outputs": _error(our_written, written, written.abs() + carried),
        "block outputs": _error(our_added, added, added.abs() + carried),
    }


def check_rebuild(model: Model, real: Reference) -> dict[str, float]:
    """The largest relative error of each kind, all of which are within TOLERANCE."""
    embedding = as_read(model.arch, real.stream[0])
    logits = centre(real.logits[:, : model.arch.vocab])
    parts = [
        {"embeddings": _error(as_read(model.arch, model.embed(real.ids)), embedding, embedding)},
        *(_layer_errors(model, layer, real) for layer in range(model.arch.n_layers)),
        {"logits": _error(model.logits(real.stream[-1]), logits, logits)},
    ]
    errors: dict[str, float] = {}
    for part in parts:
        for name, rows in part.items():
            worst = float(rows.nan_to_num(torch.inf).max())  # max() would drop a NaN
            errors[name] = max(errors.get(name, 0.0), worst)
    for name, error in errors.items():
        if not error <= TOLERANCE:
            raise refuse(
                model.arch.family,
                f"its factors do not rebuild the model's own {name} (relative error {error:.2g}), "
                "so its tables would be wrong",
            )
    return errors
