"""One pass over some text, which gives all that is known of the neurons apart from their weights.

The maps are fitted on most of the text. On the rest, a neuron's *trust* is the correlation of the
activation that they give with its real one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from qkov.analyses.neurons.maps import Features, Sums, features
from qkov.analyses.neurons.strongest import Activations, Strongest
from qkov.circuits.arrays import times
from qkov.circuits.factors import Factors
from qkov.engine.run import ModelRun
from qkov.measures.corpus import evenly_spread, most_frequent, smoothed
from qkov.measures.neurons import BEFORE
from qkov.measures.resting import Mask, is_text
from qkov.measures.ridge import Maps
from qkov.models.run.hooks import Recording
from qkov.models.run.model import Model
from qkov.models.run.shapes import Windows
from qkov.runtime.progress import progress
from qkov.store.tensors import load_tensors, save_tensors

BATCH_TOKENS = 1024
PREDICTED_TOKENS = 1024  # whose predictions say which tokens are common
N_COMMON = 16_000  # tokens that the tables of what neurons read are ranked over

PerNeuron = Float[Tensor, " neuron"]


class Text(NamedTuple):
    ids: Windows
    is_held_out: Bool[Tensor, " window"]


@dataclass(frozen=True)
class LayerSurvey:
    centre: Float[Tensor, " d_model"]  # the maps read a token's embedding less this
    mean: Float[Tensor, " d_model"]
    maps: Maps
    shares: Float[Tensor, "neuron table"]  # of the variance that the three tables give its input
    trust: PerNeuron
    sign: PerNeuron  # -1 for a gated neuron whose strongest activations are negative
    frequency: PerNeuron
    high: PerNeuron  # its 99th percentile, or with a sign of -1 its 1st
    places: Int[Tensor, "neuron passage 2"]  # a window and a position
    around: Float[Tensor, "neuron passage pos"]  # its activations there

    @property
    def peaks(self) -> Float[Tensor, "neuron passage"]:
        return self.around[..., BEFORE]


@dataclass(frozen=True)
class Survey:
    ids: Windows
    common: Int[Tensor, " token"]
    layers: dict[int, LayerSurvey]

    def save(self, path: Path) -> None:
        tensors = {"ids": self.ids, "common": self.common}
        for layer, own in self.layers.items():
            tensors |= {f"{layer}.{name}": value.clone() for name, value in vars(own).items()}
        save_tensors(path, tensors)

    @classmethod
    def load(cls, path: Path) -> "Survey":
        tensors = load_tensors(path)
        ids, common = tensors.pop("ids"), tensors.pop("common")
        by_layer: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            layer, name = key.split(".")
            by_layer.setdefault(int(layer), {})[name] = value
        return cls(
            ids, common, {layer: LayerSurvey(**by_layer[layer]) for layer in sorted(by_layer)}
        )


def chosen_layers(model: Model, count: int) -> list[int]:
    """So many of those that have neurons, evenly spread."""
    layers = list(filter(model.mlps.n_neurons, range(model.arch.n_layers)))
    return [layers[place] for place in evenly_spread(len(layers), count)]


class Correlation:
    """Of two sets of activations, for each neuron."""

    def __init__(self) -> None:
        self.count = 0
        self.sums = torch.zeros((), dtype=torch.float64)

    def add(self, one: Tensor, other: Tensor) -> None:
        self.count += len(one)
        terms = (one, other, one.square(), other.square(), one * other)
        self.sums = self.sums + torch.stack([term.sum(0).double() for term in terms])

    @property
    def value(self) -> PerNeuron:
        """0 where either never changes."""
        one, other, one_square, other_square, product = self.sums / self.count
        spread = ((one_square - one**2) * (other_square - other**2)).clamp(min=0).sqrt()
        return torch.where(spread > 0, (product - one * other) / spread, 0).clamp(-1, 1).float()


class Fit(NamedTuple):
    centre: Tensor
    mean: Tensor
    maps: Maps


class Batch(NamedTuple):
    windows: Tensor  # their numbers
    ids: Windows
    recording: Recording
    is_text: Mask

    def activations(self, layer: int) -> Activations:
        return self.recording.neurons[layer]


def batches_of(
    model: Model, ids: Windows, windows: Tensor, until: int, label: str
) -> Iterator[Batch]:
    """Of the windows with these numbers, run as far as the layer before `until`."""
    for some in progress(label, windows.split(max(1, BATCH_TOKENS // ids.shape[1])), "batch"):
        recording = ModelRun(model, ids[some], ("stream", "neurons", "mlp"), until=until).recording
        yield Batch(some, ids[some], recording, is_text(recording))


def add_fitted_activations(
    trusts: dict[int, Correlation],
    model: Model,
    factors: Factors,
    fits: dict[int, Fit],
    batch: Batch,
) -> None:
    """Each layer's activations as its maps give them, beside the real ones."""
    by_kind: dict[str, Features] = {}
    for layer, (centre, mean, maps) in fits.items():
        kind = factors.layer_embedding[layer]
        if kind not in by_kind:
            by_kind[kind] = features(factors.E(layer).vectors, centre, batch.ids, batch.is_text)
        fitted = model.mlps.activations(layer, mean + times(by_kind[kind], maps.flatten(0, 1)))
        trusts[layer].add(fitted, batch.activations(layer)[batch.is_text])


def _table_shares(model: Model, layer: int, maps: Maps, covariances: Maps) -> Tensor:
    """A gated neuron's are the mean of its two inputs'."""
    forms = maps.mT @ covariances @ maps
    shares = []
    for vectors in model.mlps.input_vectors(layer).values():
        variances = ((vectors @ forms) * vectors).sum(-1).T
        shares.append((variances / variances.sum(1, keepdim=True)).nan_to_num(0))
    return torch.stack(shares).mean(0)


def _common_tokens(model: Model, ids: Windows) -> Int[Tensor, " token"]:
    some = ids[evenly_spread(len(ids), max(1, PREDICTED_TOKENS // ids.shape[1]))]
    predicted = torch.zeros(model.arch.vocab)
    for logits in model.logit_batches(model(some)):
        predicted += logits.softmax(-1).sum(0) / some.numel()
    p = smoothed(ids.ravel().bincount(minlength=len(predicted)), predicted)
    commonest = most_frequent(p.numpy(force=True), N_COMMON).tolist()
    return torch.tensor(sorted(set(commonest) - model.vocabulary.special))


def take_survey(
    model: Model, factors: Factors, text: Text, layers: list[int], n_passages: int
) -> Survey:
    ids = text.ids
    if not layers:
        return Survey(ids, ids.new_zeros(0), {})
    fitted, held_out = (part.nonzero()[:, 0] for part in (~text.is_held_out, text.is_held_out))
    until = max(layers) + 1
    strongest = {
        layer: Strongest(
            model.mlps.n_neurons(layer),
            model.arch.layers[layer].mlp == "gated",
            n_passages,
            ids.numel(),
        )
        for layer in layers
    }

    def gather_places(batch: Batch) -> None:
        for layer in layers:
            strongest[layer].add(batch.activations(layer), batch.is_text, batch.windows)

    readers: dict[str, list[int]] = {}  # the layers that read each kind of embedding
    for layer in layers:
        readers.setdefault(factors.layer_embedding[layer], []).append(layer)
    embeddings = {kind: factors.embeddings[kind].vectors for kind in readers}
    counts = ids[fitted, 1:].ravel().bincount(minlength=model.arch.vocab).float()
    centres = {kind: counts @ E.float() / counts.sum() for kind, E in embeddings.items()}
    sums = {kind: Sums(model.arch.d_model, own) for kind, own in readers.items()}
    for batch in batches_of(model, ids, fitted, until, "neurons: fitting"):
        gather_places(batch)
        inputs = {layer: model.mlp_input(batch.recording, layer)[batch.is_text] for layer in layers}
        for kind, E in embeddings.items():
            sums[kind].add(features(E, centres[kind], batch.ids, batch.is_text), inputs)

    fits, shares = {}, {}
    for kind in readers:
        own = sums.pop(kind)
        for layer, (mean, maps) in own.fitted().items():
            fits[layer] = Fit(centres[kind], mean, maps)
            shares[layer] = _table_shares(model, layer, maps, own.covariances())
    trusts = {layer: Correlation() for layer in layers}
    for batch in batches_of(model, ids, held_out, until, "neurons: testing"):
        gather_places(batch)
        add_fitted_activations(trusts, model, factors, fits, batch)

    by_layer = {
        layer: LayerSurvey(
            *fits[layer], shares[layer], trusts[layer].value, **strongest[layer].columns()
        )
        for layer in layers
    }
    return Survey(ids, _common_tokens(model, ids), by_layer)
