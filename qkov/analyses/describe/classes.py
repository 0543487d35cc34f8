"""Classes of tokens that the model treats alike, found by k-means."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from qkov.circuits.vocabulary import quote
from qkov.measures.description import OWN_MAP
from qkov.measures.surrogate import Surrogate

CLUSTERED = 4000  # of the commonest tokens. Any other joins the nearest class
COMPONENTS = 40  # of each of the two views of a token
SIZES = (12, 96)  # a coarse division and a fine one, so each token is in two classes
LEAST_MEMBERS = 8  # on average, in a small vocabulary
ROUNDS = 20
SHOWN_MEMBERS = 3

Points = Float[Tensor, "token feature"]


class Classes(NamedTuple):
    of_token: Int[Tensor, "vocab division"]  # numbered through both divisions
    names: list[str]  # by their commonest members
    # White space is no destination: the runs of it in code would give most heads their best rules.
    is_destination: Bool[Tensor, " vocab"]
    destination_names: list[str]


def _features(vectors: Points, commonest: Tensor, through: Tensor | None = None) -> Points:
    """Each token as a unit vector, in the commonest's top components of `vectors @ through`."""
    mean = vectors[commonest].mean(0)
    through = torch.eye(len(mean)) if through is None else through
    sample = ((vectors[commonest] - mean) @ through).double()
    _, axes = torch.linalg.eigh(sample.T @ sample)
    projection = through @ axes[:, -COMPONENTS:].float()
    return normalize(vectors @ projection - mean @ projection, dim=1)


def k_means(points: Points, k: int) -> Points:
    """The k centres. They start at points spread over the ranks on a log scale."""
    starts = torch.logspace(0, 1, k, base=len(points) - k + 1).long() - 1 + torch.arange(k)
    centres = points[starts]
    for _ in range(ROUNDS):
        nearest = torch.cdist(points, centres).argmin(1)
        members = torch.eye(k)[nearest].T
        counts = members.sum(1, keepdim=True)
        centres = torch.where(counts > 0, members @ points / counts.clamp(min=1), centres)
    return centres


def _name(labels: list[str], members: list[int]) -> str:
    *others, last = [quote(labels[token]) for token in members[:SHOWN_MEMBERS]] or ["none"]
    return f"{', '.join(others)} or {last}" if others else last


def token_classes(surrogate: Surrogate) -> Classes:
    """Cluster tokens by their unembedding, and by what a layer a third of the way up reads."""
    model = surrogate.model
    layer = model.arch.n_layers // 3
    commonest = surrogate.description.destinations[:CLUSTERED]
    token_map = surrogate.description.maps[layer, OWN_MAP]
    as_read = _features(surrogate.factors.E(layer).vectors, commonest, token_map)
    as_written = _features(model.weights.W_U.T.float(), commonest)
    points = torch.cat([as_read, as_written], dim=1)
    divisions = []
    members: list[Tensor] = []
    for size in SIZES:
        k = max(1, min(size, len(commonest) // LEAST_MEMBERS))
        of_token = torch.cdist(points, k_means(points[commonest], k)).argmin(1)
        divisions.append(len(members) + of_token)
        members += [commonest[of_token[commonest] == number] for number in range(k)]
    labels = model.vocabulary.labels
    is_destination = torch.tensor([not label.isspace() for label in labels])
    return Classes(
        of_token=torch.stack(divisions, dim=1),
        names=[_name(labels, own.tolist()) for own in members],
        is_destination=is_destination,
        destination_names=[_name(labels, own[is_destination[own]].tolist()) for own in members],
    )
