"""Do the processed weights rebuild what the running model computes?

A wrong table looks just like a right one, so a model that fails here is refused.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.core.errors import QkovError
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights
from qkov.models.run.attention import causal_softmax, centre
from qkov.models.run.model import Trace, attention_output, attention_scores, logits, normed

TOLERANCE = 2e-3
SAMPLE = 'The keeper lit the lamp at six, and by 9:40 the keeper saw two ships.\n"Ralph!" x = f(x)'


def sample_ids(vocabulary: Vocabulary, context: int) -> list[int]:
    return (vocabulary.start + vocabulary.encode(SAMPLE))[:context]


def _error(rebuilt: Tensor, real: Tensor, size: Tensor) -> float:
    """The worst row's error, relative to the same row of `size`."""
    return float(((rebuilt - real).norm(dim=-1) / size.norm(dim=-1).clamp(min=1e-12)).max())


def _pattern_error(scores: Tensor, real: Tensor) -> float:
    """The worst row's error, beyond what rounding its scores to float32 accounts for.

    That is nothing in most models. Pythia's scores reach 75,000, where the model's own
    attention differs by 0.002 between float32 and float64.
    """
    rounding = 2 * torch.finfo(torch.float32).eps * scores.tril().abs().amax(-1)
    error = (causal_softmax(scores) - real).norm(dim=-1) / real.norm(dim=-1)
    return float((error - rounding).clamp(min=0).max())


def check_rebuild(
    weights: Weights, ids: list[int], trace: Trace, real_logits: Float[Tensor, "pos rows"]
) -> dict[str, float]:
    """The largest relative error of each kind, all of which are within TOLERANCE."""
    arch = weights.arch
    plain = centre if arch.norm == "layer" else torch.clone  # a LayerNorm never sees the mean
    embedded = weights.W_E[ids] + (0 if weights.W_pos is None else weights.W_pos[: len(ids)])
    real = centre(real_logits[:, : arch.vocab])
    start = plain(trace.residual[0])
    errors = {"embeddings": _error(plain(embedded), start, start)}
    errors |= {"attention patterns": 0.0, "head outputs": 0.0}
    for layer, pattern in enumerate(trace.pattern):
        before, after = trace.residual[layer : layer + 2]
        x = normed(weights, before)
        rebuilt = attention_output(weights, layer, pattern @ (x @ weights.W_V[layer]))
        written = plain(after - before - (trace.mlp[layer] if trace.mlp else 0))
        # `written` is a difference of larger vectors, and carries their rounding error.
        size = written.abs() + 1e-3 * (before.abs() + after.abs())
        for name, error in {
            "attention patterns": _pattern_error(attention_scores(weights, layer, x), pattern),
            "head outputs": _error(plain(rebuilt), written, size),
        }.items():
            errors[name] = max(error, errors[name])
    errors["logits"] = _error(logits(weights, trace.residual[-1]), real, real)
    for name, error in errors.items():
        if not error <= TOLERANCE:
            raise QkovError(
                f"params.yaml: model.name: the {arch.family} architecture is refused: its factors "
                f"do not rebuild the model's own {name} (relative error {error:.2g}), so its "
                "tables would be wrong. Choose a model of a kind that docs/models.md lists."
            )
    return errors
