"""How much of what a head reads, on real text, comes from each earlier head.

With the norms' scales as they were, a score is linear in what each earlier head wrote. A softmax
sees only differences between scores. So the variance is sampled from *draws*: a destination and
two of the sources in its view. Nothing is taken as independent, or averaged beforehand.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.analyses.describe.schema import LINKS
from qkov.circuits.architecture import Architecture
from qkov.engine.baselines import Means
from qkov.engine.decomposition import Decomposition
from qkov.measures.resting import Mask, text_in_view
from qkov.models.run.hooks import Recording
from qkov.models.run.model import Model
from qkov.models.run.shapes import HEAD_INPUTS, HeadInput, PerHead
from qkov.store.table import PAIR, Rows, long_form

WRITTEN = "written"  # among the means: the heads' outputs, after any norm on them
GPT2_DRAWS = 3072
DRAWS_TOGETHER = 64  # each holds what every head wrote to the stream

ByHead = Float[Tensor, "draw head d_head"]
Parts = Float[Tensor, "draw earlier_heads head"]  # of a number that each head of a layer computes


class Places(NamedTuple):
    """One token of a batch for each draw."""

    window: Int[Tensor, " draw"]
    position: Int[Tensor, " draw"]

    def take(self, value: Tensor) -> Float[Tensor, "draw *head 1 width"]:
        """A run's value at these places. Each draw becomes a text of one position."""
        return value[self.window, ..., self.position, :].unsqueeze(-2)

    def of(self, vectors: PerHead) -> ByHead:
        return self.take(vectors).squeeze(-2)


class Draws(NamedTuple):
    dest: Places
    source: Places
    other: Places  # a second source, which may be the same one


def usual_draws(arch: Architecture) -> float:
    """Three times GPT-2's number of draws in a small model, down to two thirds in a large one."""
    return GPT2_DRAWS * min(3, max(2 / 3, 1 / arch.size))


def _draws(text: Mask, attention_window: int, chances: Float[Tensor, "3 draw"]) -> Draws:
    """Draws that fall evenly among the destinations, and then among the sources in view."""
    dests = text.nonzero()
    window, position = dests[(chances[0] * len(dests)).long()].T
    counts_so_far = text_in_view(text, attention_window)[window, 0, position].cumsum(-1)
    passed_over = (chances[1:, :, None] * counts_so_far[:, -1:]).long()
    source, other = (counts_so_far <= passed_over).sum(-1)
    return Draws(Places(window, position), Places(window, source), Places(window, other))


class EarlierWrites:
    """What every head wrote at some places, less its mean, and what later heads make of that."""

    def __init__(self, model: Model, recording: Recording, means: Means, places: Places) -> None:
        arch = model.arch
        self.model = model
        self.places = places
        self.decomposition = Decomposition(model, recording, places.take)
        self.vectors = torch.empty(arch.n_layers * arch.n_heads, len(places.window), arch.d_model)
        for layer, of_layer in enumerate(self.vectors.split(arch.n_heads)[:-1]):
            deviation = self.decomposition.head_outputs(layer) - means.at(WRITTEN, layer)
            torch.bmm(deviation.squeeze(2).transpose(0, 1), model.weights.W_O[layer], out=of_layer)

    def parts(self, site: HeadInput, layer: int, other_side: ByHead) -> Parts:
        """Each earlier head's share of the product of a head's input here with `other_side`."""
        model = self.model
        other_side = other_side[:, :, None]
        if model.arch.positions == "rotary":  # to turn one side back is to turn the other forward
            back = -self.places.position[:, None]
            other_side = model.attention.encode_positions(site, layer, other_side, back)
        scaled = (other_side / self.decomposition.input_scale(site, layer)).squeeze(2)
        W = model.weights.by_head(model.weights.reader(site)[layer])
        directions = torch.einsum("nhd,hmd->nhm", scaled, W)
        earlier = self.vectors[: layer * model.arch.n_heads]
        return (directions @ earlier.permute(1, 2, 0)).mT  # which is the quicker way round


class Links:
    """Sums of squares over the draws: of each earlier head's part, and of the whole."""

    def __init__(self, model: Model, means: Means, draws_per_token: float) -> None:
        arch = model.arch
        self.model = model
        self.means = means
        self.draws_per_token = draws_per_token
        self.generator = torch.Generator().manual_seed(0)
        heads = (arch.n_layers, arch.n_heads)
        self.parts = {site: torch.zeros(*heads, *heads) for site in HEAD_INPUTS.values()}
        self.wholes = {site: torch.zeros(heads) for site in HEAD_INPUTS.values()}

    def add(self, recording: Recording, text: Mask) -> None:
        layers = self.model.arch.layers
        n_draws = round(self.draws_per_token * int(text.sum()))
        chances = torch.rand(3, n_draws, generator=self.generator, device="cpu").to(text.device)
        later_layers: dict[int, list[int]] = {}  # by how far back they see
        for layer in range(1, len(layers)):
            later_layers.setdefault(min(layers[layer].window, text.shape[1]), []).append(layer)
        for attention_window, alike in later_layers.items():
            for batch in chances.split(DRAWS_TOGETHER, dim=1):
                self._add_draws(recording, _draws(text, attention_window, batch), alike)

    def _add_draws(self, recording: Recording, draws: Draws, layers: list[int]) -> None:
        at_dest, at_source, at_other = (
            EarlierWrites(self.model, recording, self.means, places) for places in draws
        )
        for layer in layers:
            query = draws.dest.of(recording.query[layer])
            key_gap = draws.source.of(recording.key[layer]) - draws.other.of(recording.key[layer])
            score_gap = (query * key_gap).sum(-1)
            self._add("query", layer, at_dest.parts("query", layer, key_gap), score_gap)

            parts = at_source.parts("key", layer, query) - at_other.parts("key", layer, query)
            self._add("key", layer, parts, score_gap)

            # Along a random direction, a vector's mean square is its squared length.
            value = draws.dest.of(recording.value[layer]) - self.means.at("value", layer).squeeze(1)
            direction = torch.randn(value.shape, generator=self.generator, device="cpu")
            parts = at_dest.parts("value", layer, direction.to(value.device))
            self._add("value", layer, parts, value.norm(dim=-1))

    def _add(self, site: HeadInput, layer: int, parts: Parts, whole: Tensor) -> None:
        n_heads = whole.shape[1]
        self.parts[site][:layer, :, layer] += parts.square().sum(0).view(layer, n_heads, n_heads)
        self.wholes[site][layer] += whole.square().sum(0)

    def rows(self) -> Iterator[Rows]:
        for kind, site in HEAD_INPUTS.items():
            every_pair = pd.DataFrame(long_form(*PAIR, share=self.parts[site] / self.wholes[site]))
            yield LINKS.rows(every_pair.query("from_layer < to_layer").assign(kind=kind))
