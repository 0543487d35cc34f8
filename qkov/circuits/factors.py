"""Every head's circuits: the weights, and the embedding that each layer reads."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from qkov.circuits.architecture import FACTORS, FORMAT_VERSION, Architecture
from qkov.circuits.arrays import Array, rotate
from qkov.circuits.circuit import Factor, FactoredCircuit, Tokens
from qkov.circuits.components import Head
from qkov.circuits.vocabulary import Vocabulary
from qkov.circuits.weights import Weights
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_json
from qkov.store.digest import digest_of
from qkov.store.stored import read_stored, reading
from qkov.store.tensors import load_tensors, save_tensors


@dataclass(frozen=True)
class Factors:
    weights: Weights
    vocabulary: Vocabulary
    embeddings: dict[str, Tokens]  # by kind; normed is always there, for the bigram table
    # For "query" and "key", if the model norms them: [layer, head or group or 1, token]
    scales: dict[str, Array]
    layer_embedding: list[str]
    params: dict[str, Any]
    digest: str = ""  # of the stored tensors

    @classmethod
    def load(cls, folder: Path = FACTORS, numpy: bool = False) -> "Factors":
        file = folder / "factors.json"
        if not folder.is_dir():
            raise QkovError(f"{folder} has no factors. Run `dvc repro factor` in a qkov project.")
        about = read_stored(file)
        with reading(file):
            if about["format_version"] > FORMAT_VERSION:
                raise QkovError(f"{folder} was written by a newer qkov. Upgrade qkov to read it.")
            facts = [about[name] for name in ("layer_embedding", "params", "digest")]
        weights = Weights.load(folder, numpy)
        tensors = load_tensors(folder / "factors.safetensors", numpy) | {"raw": weights.W_E}
        embeddings = {kind: Tokens(tensors[kind]) for kind in ("normed", *about["layer_embedding"])}
        scales: dict[str, Array] = {
            site: tensors[site] for site in ("query", "key") if site in tensors
        }
        return cls(weights, Vocabulary.load(folder), embeddings, scales, *facts)

    def save(self, folder: Path, rebuild_error: dict[str, float]) -> None:
        """Only what depends on the parameters. The model saves the rest, beforehand."""
        vectors = {kind: x.vectors for kind, x in self.embeddings.items() if kind != "raw"}
        save_tensors(folder / "factors.safetensors", vectors | self.scales)
        entries, circuits = self.arch.vocab**2, 2 * len(self.arch.heads())
        sizes = {"one_circuit": entries, "all_circuits": circuits * entries}
        about = {
            "params": self.params,
            "layer_embedding": self.layer_embedding,
            "sizes": {"weights": self.arch.weight_count, **sizes},
            "format_version": FORMAT_VERSION,
            "digest": digest_of(folder / f"{n}.safetensors" for n in ("weights", "factors")),
            "rebuild_error": {name: float(f"{x:.0e}") for name, x in rebuild_error.items()},
        }
        write_json(folder / "factors.json", about)

    @property
    def arch(self) -> Architecture:
        return self.weights.arch

    @cached_property
    def outputs(self) -> Tokens:
        return Tokens(self.weights.W_U.T)

    def E(self, layer: int) -> Tokens:
        return self.embeddings[self.layer_embedding[layer]]

    def turned(self, layer: int, queries: Array) -> Array:
        """Scaled, and in a rotary model as they meet a key `rotary_distance` back."""
        queries = queries * self.arch.layers[layer].scale
        if self.arch.positions != "rotary":
            return queries
        frequencies = self.weights.extras["frequencies"][layer]
        return rotate(queries, frequencies * self.params["rotary_distance"])

    def W_query(self, head: Head) -> Array:
        return self.turned(head.layer, self.weights.W_Q[head])

    def W_K(self, head: Head) -> Array:
        return self.weights.W_K[self.weights.group(head)]

    def W_V(self, head: Head) -> Array:
        return self.weights.W_V[self.weights.group(head)]

    def _scales(self, site: str, head: Head) -> Array:
        if site not in self.scales:
            return None
        of_layer = self.scales[site][head.layer]
        return of_layer[head.head * len(of_layer) // self.arch.n_heads]

    def qk(self, head: Head) -> FactoredCircuit:
        """How much a destination attends to a source, before any cap."""
        E = self.E(head.layer)
        keys = Factor(E, self.W_K(head), self._scales("key", head))
        return FactoredCircuit(keys, Factor(E, self.W_query(head), self._scales("query", head)))

    def ov(self, head: Head) -> FactoredCircuit:
        """How much attending to a source raises an output."""
        W_O = self.weights.W_O[head]
        return FactoredCircuit(
            Factor(self.E(head.layer), self.W_V(head)), Factor(self.outputs, W_O.T)
        )

    def qk_through(self, head: Head, through: Head) -> FactoredCircuit:
        """The QK circuit, where the source is read by an earlier head and passed to the keys."""
        w = self.weights
        keys = self.W_V(through) @ (w.W_O[through] @ self.W_K(head))
        return FactoredCircuit(
            Factor(self.E(through.layer), keys), Factor(self.E(head.layer), w.W_Q[head])
        )

    def bigram(self) -> FactoredCircuit:
        """How much a token raises an output by the direct path."""
        return FactoredCircuit(Factor(self.embeddings["normed"]), Factor(self.outputs))

    def origin(self, **params: Any) -> dict[str, Any]:
        return self.arch.origin(factor=self.params, **params)
