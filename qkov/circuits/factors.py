"""Every head's circuits: the weights, and the embedding that each layer reads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(frozen=True)
class Factors:
    weights: Weights
    vocabulary: Vocabulary
    embeddings: dict[str, Tokens]  # by kind; normed is always there, for the bigram table
    # For "query" and "key", if the model norms them: [layer, head or group or 1, token]
    scales: dict[str, Array]
    layer_embedding: list[str]  # the kind that each layer reads
    params: dict[str, Any]  # the factor stage's, as JSON holds them
    digest: str = ""  # of the stored tensors

    @classmethod
    def load(cls, folder: Path = FACTORS, numpy: bool = False) -> Factors:
        file = folder / "factors.json"
        if not folder.is_dir():
            raise QkovError(f"{folder} has no factors. Run `dvc repro factor` in a qkov project.")
        record = read_stored(file)
        with reading(file):
            if record["format_version"] > FORMAT_VERSION:
                raise QkovError(f"{folder} was written by a newer qkov. Upgrade qkov to read it.")
            layer_embedding = record["layer_embedding"]
            params = record["params"]
            digest = record["digest"]
        weights = Weights.load(folder, numpy=numpy)
        tensors = load_tensors(folder / "factors.safetensors", numpy=numpy) | {"raw": weights.W_E}
        return cls(
            weights=weights,
            vocabulary=Vocabulary.load(folder),
            embeddings={kind: Tokens(tensors[kind]) for kind in ("normed", *layer_embedding)},
            scales={site: tensors[site] for site in ("query", "key") if site in tensors},
            layer_embedding=layer_embedding,
            params=params,
            digest=digest,
        )

    def save(self, folder: Path, rebuild_error: dict[str, float]) -> None:
        """Only what depends on the parameters. The model saves the rest, beforehand."""
        vectors = {kind: tokens.vectors for kind, tokens in self.embeddings.items()}
        vectors.pop("raw", None)  # it is W_E, which is among the weights
        save_tensors(folder / "factors.safetensors", vectors | self.scales)
        n_entries = self.arch.vocab**2
        n_circuits = 2 * len(self.arch.heads())
        record = {
            "params": self.params,
            "layer_embedding": self.layer_embedding,
            "sizes": {
                "weights": self.arch.weight_count,
                "one_circuit": n_entries,
                "all_circuits": n_circuits * n_entries,
            },
            "format_version": FORMAT_VERSION,
            "digest": digest_of([folder / "weights.safetensors", folder / "factors.safetensors"]),
            "rebuild_error": {name: float(f"{gap:.0e}") for name, gap in rebuild_error.items()},
        }
        write_json(folder / "factors.json", record)

    @property
    def arch(self) -> Architecture:
        return self.weights.arch

    @cached_property
    def outputs(self) -> Tokens:
        return Tokens(self.weights.W_U.T)

    def E(self, layer: int) -> Tokens:
        return self.embeddings[self.layer_embedding[layer]]

    def as_in_tables(self, layer: int, queries: Array) -> Array:
        """Scaled, and in a rotary model as they meet a key `rotary_distance` back."""
        queries = queries * self.arch.layers[layer].scale
        if self.arch.positions != "rotary":
            return queries
        frequencies = self.weights.extras["frequencies"][layer]
        return rotate(queries, frequencies * self.params["rotary_distance"])

    def W_query(self, head: Head) -> Array:
        return self.as_in_tables(head.layer, self.weights.W_Q[head])

    def W_K(self, head: Head) -> Array:
        return self.weights.W_K[self.weights.group(head)]

    def W_V(self, head: Head) -> Array:
        return self.weights.W_V[self.weights.group(head)]

    def _scales(self, site: str, head: Head) -> Array:
        if site not in self.scales:
            return None
        by_group = self.scales[site][head.layer]
        group = head.head * len(by_group) // self.arch.n_heads
        return by_group[group]

    def qk(self, head: Head) -> FactoredCircuit:
        """How much a destination attends to a source, before any cap."""
        E = self.E(head.layer)
        keys = Factor(E, self.W_K(head), self._scales("key", head))
        queries = Factor(E, self.W_query(head), self._scales("query", head))
        return FactoredCircuit(keys, queries)

    def ov(self, head: Head) -> FactoredCircuit:
        """How much attending to a source raises an output."""
        values = Factor(self.E(head.layer), self.W_V(head))
        outputs = Factor(self.outputs, self.weights.W_O[head].T)
        return FactoredCircuit(values, outputs)

    def qk_through(self, head: Head, through: Head) -> FactoredCircuit:
        """The QK circuit, where the source is read by an earlier head and passed to the keys."""
        to_keys = self.W_V(through) @ (self.weights.W_O[through] @ self.W_K(head))
        keys = Factor(self.E(through.layer), to_keys)
        queries = Factor(self.E(head.layer), self.weights.W_Q[head])
        return FactoredCircuit(keys, queries)

    def bigram(self) -> FactoredCircuit:
        """How much a token raises an output by the direct path."""
        return FactoredCircuit(Factor(self.embeddings["normed"]), Factor(self.outputs))

    def origin(self, **params: BaseModel | dict[str, object]) -> dict[str, object]:
        return self.arch.origin(factor=self.params, **params)
