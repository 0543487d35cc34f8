"""Which way the final stream would have to move, to make a token likelier."""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.models.run.model import LOGIT_ROWS, Model
from qkov.models.run.products import through

Choice = Callable[[slice, Float[Tensor, "rows vocab"]], Int[Tensor, "rows token"]]


def log_p_slopes(
    model: Model, final: Float[Tensor, "rows d_model"], choose: Choice
) -> Float[Tensor, "rows token d_model"]:
    """The gradient of some tokens' log-probabilities in the normed stream.

    `choose` gives the tokens for a span of the rows, and may draw them from the probabilities.
    """
    w, cap, parts = model.weights, model.arch.logit_cap, []
    for start in range(0, len(final), LOGIT_ROWS):
        span = slice(start, start + LOGIT_ROWS)
        normed = model.norm(final[span])
        logits = model.cap(model.uncapped(normed), normed)
        p = logits.softmax(-1)
        tokens = choose(span, p)
        if cap:  # each logit then counts by the cap's slope there, and so does their mean
            passed, mean = 1 - (logits / cap).square(), w.extras["U_mean"][:-1]
            own, p = (w.W_U.T[tokens] + mean) * passed.gather(1, tokens)[..., None], p * passed
            own -= p.sum(-1)[:, None, None] * mean
        else:
            own = w.W_U.T[tokens]
        parts.append(own - through(p, w.W_U.T)[:, None])
    return torch.cat(parts)
