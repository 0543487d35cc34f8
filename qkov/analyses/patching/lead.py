"""How far each row's answers are ahead of their rivals, at the last position."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.inputs.tasks import Row
from qkov.models.run.model import Model
from qkov.models.run.shapes import Stream

Leads = Float[Tensor, "*trials row"]
Logits = Float[Tensor, "*trials row token"]

LINE_STEPS = 32  # at which the slope is taken, between two runs


def _mask(sets: list[list[int]], tokens: list[int]) -> Float[Tensor, "row token"]:
    """Added to logits, it leaves only those in each row's set."""
    place_of = {token: place for place, token in enumerate(tokens)}
    rows = [row for row, members in enumerate(sets) for _ in members]
    places = [place_of[token] for members in sets for token in members]
    mask = torch.full((len(sets), len(tokens)), -torch.inf)
    mask[torch.tensor(rows), torch.tensor(places)] = 0
    return mask


class Lead:
    """The log of the summed probability of `answer`, less that of `versus`.

    The softmax's divisor cancels, so only the logits of tokens that some row names are computed.
    For single tokens it is the difference of two of them.
    """

    def __init__(self, model: Model, rows: Sequence[Row]) -> None:
        tokens = sorted({token for row in rows for token in (*row.answer, *row.versus)})
        ids = torch.tensor(tokens)
        self.model = model
        self.unembeddings = model.weights.W_U.T[ids].float()
        self.biases = model.weights.b_U[ids]
        self.only_answer = _mask([row.answer for row in rows], tokens)
        self.only_versus = _mask([row.versus for row in rows], tokens)

    def _logits(self, final: Stream) -> Logits:
        normed = self.model.norm(final[..., -1, :])
        return self.model.cap(normed @ self.unembeddings.T + self.biases, normed)

    def __call__(self, final: Stream) -> Leads:
        logits = self._logits(final)
        return (logits + self.only_answer).logsumexp(-1) - (logits + self.only_versus).logsumexp(-1)

    def direction(self, start: Stream, end: Stream) -> Float[Tensor, "row d_model"]:
        """Along which the normed stream's change, from one run to another, is the lead's.

        A set's unembeddings are weighted by their shares of its probability. Those differ between
        the runs, so they are averaged on the straight line from one run's logits to the other's.
        """
        start_logits = self._logits(start)
        end_logits = self._logits(end)
        weights = torch.zeros_like(start_logits)
        for step in range(LINE_STEPS):
            logits = start_logits.lerp(end_logits, (step + 0.5) / LINE_STEPS)
            weights += (logits + self.only_answer).softmax(-1)
            weights -= (logits + self.only_versus).softmax(-1)
        return weights / LINE_STEPS @ self.unembeddings
