"""The proof of the descriptions: the model's loss with them in place of what heads compute.

1. Run the model with more and more of its heads described.
2. If ordinary tokens then rest, find the few heads that decide that, and run again without those.

The MLP that makes a stream long can be set off by small errors in the heads below it. Every later
head then rests on the wrong tokens, and the loss says nothing of the other descriptions.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.analyses.describe.schema import SUBSTITUTION
from qkov.circuits.components import Head
from qkov.engine.edits import Edit, Spot, watching
from qkov.engine.metrics import Loss
from qkov.engine.run import ModelRun
from qkov.measures.resting import Lengths, Mask, is_long, stays_long
from qkov.measures.surrogate import Surrogate
from qkov.measures.terms import PASSING, RUNGS, TOP_RUNG, VALUES, WITH_VALUES
from qkov.models.run.model import batches
from qkov.models.run.shapes import Pattern, Stream, Windows
from qkov.runtime.progress import progress
from qkov.store.table import Rows

SUBSTITUTED_TOKENS = 256  # in a batch, for each trial
SHARES = (0.25, 0.5, 0.75, 1.0)  # of the heads that are replaced, under the whole description
LEAST_WRONG = 0.002  # the share of tokens that wrongly rest, from which the cause is sought
SEARCHED_WINDOWS = 2
MOST_DECIDERS = 8


class Substitution(NamedTuple):
    rung: int
    replaced: Bool[Tensor, "layer head"]
    is_told: bool = False  # whether the descriptions learn from the run where its stream is long
    spared: tuple[Head, ...] = ()  # the heads that decide which tokens rest, if they are left real
    with_values: str = ""  # VALUES or WHOLE_HEADS, in which every head's are described

    @property
    def terms(self) -> str:
        if self.with_values:
            return self.with_values
        return PASSING if self.is_told else RUNGS[self.rung]


def _trials(divergence: Float[Tensor, "layer head"], has_passing_kind: bool) -> list[Substitution]:
    """All heads' values, and their patterns under each lower rung. Then more and more patterns,
    the best described first."""
    n_heads = divergence.numel()
    rank = divergence.ravel().argsort(stable=True).argsort().view_as(divergence)
    counts = sorted({max(1, round(n_heads * share)) for share in SHARES})
    lower_rungs = [Substitution(rung, rank < n_heads) for rung in range(TOP_RUNG)]
    top_rung = [Substitution(TOP_RUNG, rank < count) for count in counts]
    told = [Substitution(TOP_RUNG, rank < n_heads, is_told=True)] if has_passing_kind else []
    with_values = [Substitution(TOP_RUNG, rank < n_heads, with_values=kind) for kind in WITH_VALUES]
    return with_values + lower_rungs + top_rung + told


class Outcome(NamedTuple):
    losses: Float[Tensor, " window"]
    lengths: Lengths


def _run_batch(
    surrogate: Surrogate, trials: list[Substitution], ids: Windows
) -> tuple[Tensor, Tensor]:
    """The trials go through the layers together, and so share each layer's patterns and values."""
    model = surrogate.model
    lengths = torch.empty(len(trials), model.arch.n_layers, *ids.shape)
    untold_patterns = lru_cache(1)(lambda layer: surrogate.patterns(layer, ids))
    values = lru_cache(1)(lambda layer: surrogate.values(layer, ids))

    def edits(trial: Substitution, layer: int, own_lengths: Tensor) -> Iterator[Edit]:
        def substitute(real: Pattern) -> Pattern:
            by_rung = untold_patterns(layer)
            if trial.is_told and surrogate.has_passing_in(layer):
                by_rung = surrogate.patterns(layer, ids, is_long(own_lengths))
            return torch.where(trial.replaced[layer, :, None, None], by_rung[trial.rung], real)

        yield watching(Spot("stream", layer), lambda stream: own_lengths.copy_(stream.norm(dim=-1)))
        if trial.with_values != VALUES:
            yield Edit(Spot("pattern", layer), substitute)
        if trial.with_values:
            yield Edit(Spot("value", layer), lambda _: values(layer))

    all_edits = [
        [edit for layer, own in enumerate(by_layer) for edit in edits(trial, layer, own)]
        for trial, by_layer in zip(trials, lengths, strict=True)
    ]
    losses = ModelRun(model, ids).trials(all_edits, Loss(model, ids), together=len(trials))
    return losses, lengths


def _run(surrogate: Surrogate, trials: list[Substitution], held_out: Windows) -> list[Outcome]:
    id_batches = progress("describe: substituting", batches(held_out, SUBSTITUTED_TOKENS), "batch")
    losses, lengths = zip(*(_run_batch(surrogate, trials, ids) for ids in id_batches), strict=True)
    return list(map(Outcome, torch.cat(losses, dim=-1), torch.cat(lengths, dim=-2)))


def _wrongly_resting(outcome: Outcome, real_lengths: Lengths) -> Mask:
    return stays_long(outcome.lengths, usual=real_lengths) & ~stays_long(real_lengths)


def _deciders(
    surrogate: Surrogate, held_out: Windows, real_lengths: Lengths, all_replaced: Outcome
) -> list[Head]:
    """They are sought on the windows where most goes wrong. None, if next to nothing does."""
    wrong = _wrongly_resting(all_replaced, real_lengths)
    if wrong.float().mean() < LEAST_WRONG:
        return []
    worst = wrong.sum(1).argsort(descending=True, stable=True)[:SEARCHED_WINDOWS]
    in_each_layer = is_long(all_replaced.lengths, real_lengths) & ~is_long(real_lengths) & wrong
    return deciding_heads(
        surrogate, held_out[worst], real_lengths[:, worst], in_each_layer[:, worst]
    )


def substitution_rows(
    surrogate: Surrogate,
    held_out: Windows,
    real_final: Stream,
    real_lengths: Lengths,
    divergence: Float[Tensor, "layer head"],
) -> Rows:
    """If some heads decide which tokens rest, a last trial leaves those as they are."""
    trials = _trials(divergence, surrogate.has_passing_kind)
    outcomes = _run(surrogate, trials, held_out)
    deciders = _deciders(surrogate, held_out, real_lengths, outcomes[-1])
    if deciders:
        replaced = trials[-1].replaced.clone()
        for head in deciders:
            replaced[head] = False
        trials.append(trials[-1]._replace(replaced=replaced, spared=tuple(deciders)))
        outcomes += _run(surrogate, trials[-1:], held_out)

    model_loss = float(surrogate.model.losses(real_final[:, :-1], held_out[:, 1:]).mean())
    rows = [
        {
            "terms": trial.terms,
            "heads": int(trial.replaced.sum()),
            "loss": float(outcome.losses.mean()),
            "model_loss": model_loss,
            "long_streams": float(_wrongly_resting(outcome, real_lengths).float().mean()),
            "spared": ", ".join(map(str, trial.spared)) or None,
        }
        for trial, outcome in zip(trials, outcomes, strict=True)
    ]
    return SUBSTITUTION.rows(rows)


def _lengths(surrogate: Surrogate, ids: Windows, real_share: Float[Tensor, "layer head"]) -> Tensor:
    """The stream's lengths after the layers of `real_share`, with partly described patterns."""
    streams: list[Stream] = []

    def mix(layer: int, real: Pattern) -> Pattern:
        long = is_long(streams[layer].detach().norm(dim=-1))
        pattern = surrogate.patterns(layer, ids, long)[TOP_RUNG]
        return pattern.lerp(real, real_share[layer, :, None, None])

    edits = []
    for layer in range(len(real_share)):
        edits += [
            watching(Spot("stream", layer), streams.append),
            Edit(Spot("pattern", layer), partial(mix, layer)),
        ]
    (stream,) = ModelRun(surrogate.model, ids, edits=edits).read([Spot("stream", len(real_share))])
    lengths: Tensor = stream.norm(dim=-1)
    return lengths


def deciding_heads(
    surrogate: Surrogate,
    ids: Windows,
    real_lengths: Lengths,
    wrongly_long: Bool[Tensor, "layer window pos"],
) -> list[Head]:
    """One at a time, the head whose real pattern does most to bring the lengths back.

    That is judged by the gradient, in the layer that most often first reads a wrong length.
    """
    arch = surrogate.model.arch
    first_wrong = wrongly_long.byte().argmax(0)[wrongly_long.any(0)]
    layer = int(first_wrong.bincount().argmax())
    real = real_lengths[layer]
    real_share = torch.zeros(layer, arch.n_heads)
    most_heads = min(MOST_DECIDERS, real_share.numel())
    heads: list[Head] = []
    for _ in progress("describe: deciding heads", range(most_heads), "head"):
        lengths = _lengths(surrogate, ids, real_share.requires_grad_())
        if not (is_long(lengths, usual=real) & ~is_long(real)).any():
            break
        (slopes,) = torch.autograd.grad((lengths / real).log().square().mean(), real_share)
        real_share = real_share.detach()
        best = int(slopes.masked_fill(real_share > 0, torch.inf).argmin())
        heads.append(Head(*divmod(best, arch.n_heads)))
        real_share[heads[-1]] = 1
    return heads
