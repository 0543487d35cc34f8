"""The proof of the descriptions: the model's loss with them in place of the real patterns."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.analyses.describe.tables import SUBSTITUTION
from qkov.analyses.describe.windows import Windows
from qkov.measures.described import Described
from qkov.measures.terms import RUNGS, TOP_RUNG
from qkov.models.run.model import Model, batches
from qkov.models.run.shapes import Pattern, Stream
from qkov.runtime.progress import progress
from qkov.store.table import Rows

SUBSTITUTED_TOKENS = 768  # in a batch
SHARES = (0.25, 0.5, 0.75, 1.0)  # of the heads that are replaced, under the whole description


class Trial(NamedTuple):
    rung: int
    replaced: Bool[Tensor, "layer head"]


def _trials(divergence: Float[Tensor, "layer head"]) -> list[Trial]:
    """All heads under each lower rung. Then more and more of them, the best described first."""
    n_heads = divergence.numel()
    rank = divergence.ravel().argsort(stable=True).argsort().view_as(divergence)
    counts = sorted({max(1, round(n_heads * share)) for share in SHARES})
    lower_rungs = [Trial(rung, rank < n_heads) for rung in range(TOP_RUNG)]
    return lower_rungs + [Trial(TOP_RUNG, rank < count) for count in counts]


def _run_layer(
    model: Model, layer: int, stream: Stream, pattern: Pattern, replaced: Bool[Tensor, " head"]
) -> Stream:
    if replaced.all():  # so no query or key is needed
        values = model.attention.project("value", layer, model.norm_input(stream))
        from_heads = model.attention.project_out(layer, pattern @ values)
        return model.add_residuals(layer, stream, from_heads)

    def substitute(_: int, real: Pattern) -> Pattern:
        return torch.where(replaced[:, None, None], pattern, real)

    return model.run_layer(layer, stream, pattern=substitute)


def _summed_loss(model: Model, ids: Windows, final: Stream) -> float:
    return float(model.losses(final[:, :-1], ids[:, 1:]).sum())


def substitution_rows(
    described: Described,
    held_out: Windows,
    real_final: Stream,
    divergence: Float[Tensor, "layer head"],
) -> Rows:
    """The trials go through the layers side by side, and so share each layer's patterns."""
    model = described.model
    trials = _trials(divergence)
    summed_losses = [0.0] * len(trials)
    for ids in progress("describe: substituting", batches(held_out, SUBSTITUTED_TOKENS), "batch"):
        streams = [model.embed(ids)] * len(trials)
        for layer in range(model.arch.n_layers):
            by_rung = described.patterns(layer, ids)
            streams = [
                _run_layer(model, layer, stream, by_rung[trial.rung], trial.replaced[layer])
                for trial, stream in zip(trials, streams, strict=True)
            ]
        for index, final in enumerate(streams):
            summed_losses[index] += _summed_loss(model, ids, final)

    n_predictions = held_out[:, 1:].numel()
    model_loss = _summed_loss(model, held_out, real_final) / n_predictions
    rows = [
        {
            "terms": list(RUNGS)[trial.rung],
            "heads": int(trial.replaced.sum()),
            "loss": summed_loss / n_predictions,
            "model_loss": model_loss,
        }
        for trial, summed_loss in zip(trials, summed_losses, strict=True)
    ]
    return SUBSTITUTION.rows(rows)
