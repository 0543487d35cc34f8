"""Fitting descriptions, a layer at a time: first what tokens become, then each term's weight."""

from functools import lru_cache

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.circuits.circuit import Tokens
from qkov.circuits.factors import Factors
from qkov.measures.described import terms
from qkov.measures.description import RUNGS, Description
from qkov.models.run.attention import in_view
from qkov.models.run.model import Model
from qkov.runtime.memory import release_freed_memory
from qkov.runtime.progress import progress

PENALTIES = (8.0, 10.0)  # on the token's map and the previous one's, for each dimension
WEIGHT_SEQUENCES, WEIGHT_QUERIES, TOGETHER = 24, 800, 4
WEIGHT_PENALTY, MOST_STEPS, MOST_SHRINKS, CLOSE_ENOUGH = 1e-4, 20, 12, 1e-3
DESTINATIONS = 5000


def _within(x: Float[Tensor, "n pos d"]) -> Float[Tensor, "rows d"]:
    """Less each position's mean and each sequence's: neither is the doing of a token."""
    x = x - x.mean(0)
    return x.sub_(x.mean(1, keepdim=True)).flatten(0, 1)


class Regression:
    """Of a layer's input on the embeddings of the token and of the one before, by ridge.

    Each map is shrunk toward a multiple of the identity. Shrinking toward zero would lose the
    tokens that the text lacks, which is most of them. The first position is BOS, or serves as one.
    """

    def __init__(self, E: Tensor, ids: Int[Tensor, "n pos"]) -> None:
        self.mean_token, self.width = E[ids[:, 1:]].mean((0, 1)), E.shape[1]
        self.inputs = _within(torch.cat([E[ids[:, 1:]], E[ids[:, :-1]]], -1)).T.contiguous()
        gram, count = times(self.inputs, self.inputs.T).double(), self.inputs.shape[1]
        traces = gram.view(2, self.width, 2, self.width).diagonal(0, 1, 3).sum(-1)
        self.to_multiples = torch.linalg.pinv(traces)
        strengths = torch.tensor(PENALTIES) * (traces.diagonal() / count).clamp(min=1e-9)
        self.strength = strengths.repeat_interleave(self.width)
        gram.diagonal().add_(self.strength)
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).float()

    def fill(self, found: Description, layer: int, x: Float[Tensor, "n pos d_model"]) -> None:
        cross = times(self.inputs, _within(x[:, 1:]))
        traces = torch.stack([part.double().trace() for part in cross.chunk(2)])
        pulls = self.strength.view(2, -1) * (self.to_multiples @ traces)[:, None]
        for part, pull in zip(cross.chunk(2), pulls.float(), strict=True):
            part.diagonal().add_(pull)
        maps = times(self.inverse, cross)
        found.maps[layer], found.mean_token[layer] = maps.unflatten(0, (2, -1)), self.mean_token
        found.first[layer], found.mean[layer] = x[:, 0].mean(0), x[:, 1:].mean((0, 1))


def fit_weights(
    features: Float[Tensor, "term query source"],
    real: Float[Tensor, "query source"],
    seen: Bool[Tensor, "query source"],
    start: Float[Tensor, " term"],
) -> Float[Tensor, " term"]:
    """Minimise the cross-entropy to the real attention, which is convex, by Newton's method."""
    flat, hidden = features.flatten(1), torch.where(seen, 0.0, -1e9)
    size = (flat.square() @ seen.ravel().float() / seen.sum()).clamp(min=1e-2)
    penalty, target = WEIGHT_PENALTY * size.clamp(max=1), flat @ real.ravel() / len(real)

    def judge(weights: Tensor) -> tuple[Tensor, Tensor]:
        log_p = ((weights @ flat).view_as(real) + hidden).log_softmax(-1)
        loss = -(real * log_p).sum() / len(real) + penalty @ weights.square() / 2
        return loss, log_p.clamp(min=-40).exp()  # smaller numbers slow the processor down

    weights, (loss, p) = start, judge(start)
    for _ in range(MOST_STEPS):
        weighted = features * p
        means = weighted.sum(-1)
        gradient = means.mean(-1) - target + penalty * weights
        hessian = (weighted.flatten(1) @ flat.T - means @ means.T).double() / len(real)
        step = torch.linalg.solve(
            hessian + (penalty + 1e-6 * size).diag(), gradient.double()
        ).float()
        if gradient @ step < CLOSE_ENOUGH:
            return weights - step if judge(weights - step)[0] < loss else weights
        # The best length, not the first that helps: too long a step ends where the softmax is
        # flat, and there is no curvature to find the way back by.
        origin = weights
        for shrunk in range(MOST_SHRINKS):
            trial = origin - step / 3**shrunk
            if (tried := judge(trial))[0] < loss:
                weights, (loss, p) = trial, tried
            elif weights is not origin:
                break
        if weights is origin:
            break
    return weights


def _fit_terms(
    found: Description, model: Model, factors: Factors, layer: int, ids: Tensor, x: Tensor
) -> None:
    """On a seeded sample of these sequences' queries. Each rung starts from the one below."""
    arch, generator, length = model.arch, torch.Generator().manual_seed(0), ids.shape[1]
    every, count = torch.arange(length), -(-WEIGHT_QUERIES // len(ids))
    window, parts, real, seen = arch.layers[layer].window, [], [], []
    for some, read in zip(ids.split(TOGETHER), x.split(TOGETHER), strict=True):
        at = 1 + torch.randperm(length - 1, generator=generator, device="cpu")[:count].to(x.device)
        q = model.place("query", layer, model.project("query", layer, read[:, at]), at)
        k = model.place("key", layer, model.project("key", layer, read), every)
        real.append(model.attend(layer, q, k, at).transpose(0, 1).flatten(1, 2))
        seen.append(in_view(at, length, window).repeat(len(some), 1))
        shape = (len(some), arch.n_heads, len(at), length)
        parts.append([x.expand(shape) for x in terms(model, factors, found, layer, some, at)])
    patterns, visible = torch.cat(real, 1), torch.cat(seen)
    for head in range(arch.n_heads):
        stacks = [torch.stack([term[:, head] for term in part]).flatten(1, 2) for part in parts]
        features, weights = torch.cat(stacks, 1), torch.zeros(0)
        for rung, count in enumerate(RUNGS.values()):
            start = torch.cat([weights, torch.zeros(count - len(weights))])
            weights = fit_weights(features[:count], patterns[head], visible, start)
            found.weights[layer, head, rung, :count] = weights


def _fit_lifts(found: Description, model: Model, factors: Factors, layer: int) -> None:
    """What the fitted tables need: the mean query, and each destination's bias."""
    arch = model.arch
    query = model.project("query", layer, found.mean[layer, None])[:, 0]
    found.mean_query[layer] = factors.turned(layer, query)
    for head in arch.heads()[layer * arch.n_heads : (layer + 1) * arch.n_heads]:
        found.bias[head] = found.unbiased(factors, head, "source").bias_for(
            (-found.rarity).softmax(0)
        )


def fit(
    model: Model, factors: Factors, ids: Int[Tensor, "n pos"], inputs: Tensor, p: Tensor
) -> Description:
    """Weights are fitted on sequences that the maps have not yet seen.

    On their own text the maps look better than they are, and would be given too much weight.
    `inputs` has what each layer reads on `ids`.
    """
    found = Description.blank(model.arch, p, DESTINATIONS)
    order = torch.randperm(len(ids), generator=torch.Generator().manual_seed(0), device="cpu")
    aside, rest = order.tensor_split([min(WEIGHT_SEQUENCES, len(ids) // 3)])

    @lru_cache(maxsize=1)
    def regressions(E: Tokens) -> tuple[Regression, Regression]:
        return Regression(E.vectors, ids[rest]), Regression(E.vectors, ids)

    for layer, x in enumerate(progress("describe: fitting", inputs, "layer")):
        on_rest, on_all = regressions(factors.E(layer))
        on_rest.fill(found, layer, x[rest])
        _fit_terms(found, model, factors, layer, ids[aside], x[aside])
        on_all.fill(found, layer, x)
        _fit_lifts(found, model, factors, layer)
        release_freed_memory()
    return found
