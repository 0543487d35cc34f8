"""Which way the final stream would have to move, to make a token likelier."""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.models.run.model import LOGIT_ROWS, Model
from qkov.models.run.products import through

# Gives the tokens for a span of the rows, and may draw them from those rows' probabilities.
Choice = Callable[[slice, Float[Tensor, "rows vocab"]], Int[Tensor, "rows token"]]


def log_p_slopes(
    model: Model, final: Float[Tensor, "rows d_model"], choose: Choice
) -> Float[Tensor, "rows token d_model"]:
    """The gradient of some tokens' log-probabilities in the normed stream.

    It is that of the token's own logit, less the mean of all logits' under the prediction.
    """
    unembeddings = model.weights.W_U.T
    cap = model.arch.logit_cap
    slopes = []
    for start in range(0, len(final), LOGIT_ROWS):
        span = slice(start, start + LOGIT_ROWS)
        normed = model.norm(final[span])
        logits = model.cap(model.uncapped_logits(normed), normed)
        p = logits.softmax(-1)
        tokens = choose(span, p)
        if cap:  # each logit then counts by the cap's slope there, and is not centred
            cap_slope = 1 - (logits / cap).square()
            mean_W_U = model.weights.extras["U_mean"][:-1]
            of_token = (unembeddings[tokens] + mean_W_U) * cap_slope.gather(1, tokens)[..., None]
            shares = p * cap_slope
            expected = through(shares, unembeddings) + shares.sum(-1, keepdim=True) * mean_W_U
        else:
            of_token = unembeddings[tokens]
            expected = through(p, unembeddings)
        slopes.append(of_token - expected[:, None])
    return torch.cat(slopes)
