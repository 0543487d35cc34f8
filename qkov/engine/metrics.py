"""The numbers that a change is judged by. Each gives one for every row of every trial."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import logsigmoid

from qkov.engine.edits import Spot
from qkov.engine.line import mean_gradient
from qkov.models.run.hooks import Recording, Site
from qkov.models.run.model import Model
from qkov.models.run.shapes import Stream

Scores = Float[Tensor, "*trials row"]
Logits = Float[Tensor, "*trials row token"]


class Metric:
    """A function of the final stream, or else of the value at a `spot`.

    It is computed by way of a *linear form*, which gradients are taken of. That is the metric
    itself, unless another number follows a straight line better.
    """

    spot: Spot | None = None
    reads_last_only = True  # of the final stream's positions

    def linear(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def from_linear(self, linear: Tensor) -> Tensor:
        return linear

    def __call__(self, value: Tensor) -> Tensor:
        return self.from_linear(self.linear(value))

    @property
    def sites(self) -> tuple[Site, ...]:
        """Those that a recording must keep for it."""
        return (self.spot.site,) if self.spot else ()

    def input_in(self, recording: Recording) -> Tensor:
        if self.spot is None:
            return recording.final
        site, layer, part = self.spot
        return recording.values(site)[site, layer][part]


class LogOdds(Metric):
    """The log-odds that the next token is one of these, and none of the others."""

    def __init__(self, model: Model, *tokens: int) -> None:
        self.model = model
        self.tokens = torch.tensor(tokens)

    def linear(self, value: Stream) -> Scores:
        logits = self.model.logits(value[..., -1, :]).double()
        others = logits.index_fill(-1, self.tokens, -torch.inf)
        return logits[..., self.tokens].logsumexp(-1) - others.logsumexp(-1)


class LogProbability(LogOdds):
    """These tokens' log-probability. That flattens near 0, so its linear form is log-odds."""

    def from_linear(self, linear: Scores) -> Scores:
        return logsigmoid(linear)


def _mask(sets: Sequence[list[int]], tokens: list[int]) -> Float[Tensor, "row token"]:
    """Added to logits, it leaves only those in each row's set."""
    place_of = {token: place for place, token in enumerate(tokens)}
    rows = [row for row, members in enumerate(sets) for _ in members]
    places = [place_of[token] for members in sets for token in members]
    mask = torch.full((len(sets), len(tokens)), -torch.inf)
    mask[torch.tensor(rows), torch.tensor(places)] = 0
    return mask


class LogitDifference(Metric):
    """The *lead*: the log of the summed probability of a row's answers, less that of its rivals.

    The softmax's divisor cancels, so only the logits of tokens that some row names are computed.
    For single tokens it is the difference of two of them.
    """

    def __init__(
        self, model: Model, answers: Sequence[list[int]], rivals: Sequence[list[int]]
    ) -> None:
        tokens = sorted({token for members in (*answers, *rivals) for token in members})
        ids = torch.tensor(tokens)
        self.model = model
        self.unembeddings = model.weights.W_U.T[ids].float()
        self.biases = model.weights.b_U[ids]
        self.only_answers = _mask(answers, tokens)
        self.only_rivals = _mask(rivals, tokens)

    def _logits(self, final: Stream) -> Logits:
        normed = self.model.norm(final[..., -1, :])
        return self.model.cap(normed @ self.unembeddings.T + self.biases, normed)

    def _of_logits(self, logits: Logits) -> Scores:
        answers, rivals = logits + self.only_answers, logits + self.only_rivals
        return answers.logsumexp(-1) - rivals.logsumexp(-1)

    def linear(self, value: Stream) -> Scores:
        return self._of_logits(self._logits(value))

    def direction(self, start: Stream, end: Stream) -> Float[Tensor, "row d_model"]:
        """Along which the normed stream's change, from one run to another, is the lead's.

        A set's unembeddings are weighted by their shares of its probability. Those differ between
        the runs, so they are averaged on the straight line from one run's logits to the other's.
        """
        weights = mean_gradient(self._of_logits, self._logits(start), self._logits(end))
        return weights @ self.unembeddings


class Loss(Metric):
    """The mean of minus the log-probability of each row's own tokens, from position `start` on."""

    reads_last_only = False

    def __init__(self, model: Model, ids: Int[Tensor, "row pos"], start: int = 1) -> None:
        self.model = model
        self.targets = ids[:, start:]
        self.predicting = slice(start - 1, ids.shape[1] - 1)

    def linear(self, value: Stream) -> Scores:
        final = value[..., self.predicting, :]
        return self.model.losses(final, self.targets.expand(final.shape[:-1]).contiguous()).mean(-1)


class Divergence(Metric):
    """The KL divergence from one run's predictions, as a mean over the positions."""

    reads_last_only = False

    def __init__(self, model: Model, final: Stream) -> None:
        self.model = model
        self.shape = final.shape
        self.log_p = [logits.log_softmax(-1) for logits in model.logit_batches(final)]
        self.p = [log_p.exp() for log_p in self.log_p]

    def linear(self, value: Stream) -> Scores:
        divergences = [
            (log_p - logits.log_softmax(-1)).mul_(p).sum(-1)
            for final in value.reshape(-1, *self.shape)
            for p, log_p, logits in zip(
                self.p, self.log_p, self.model.logit_batches(final), strict=True
            )
        ]
        return torch.cat(divergences).view(value.shape[:-1]).mean(-1)


class Activation(Metric):
    """The value at a spot of one position and of width 1, such as a neuron's on the last token."""

    def __init__(self, spot: Spot) -> None:
        self.spot = spot

    def linear(self, value: Tensor) -> Scores:
        return value[..., 0, 0]
