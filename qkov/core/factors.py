"""Every head's circuits: the weights, and the embedding that each layer reads."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from qkov.core.architecture import FACTORS, Architecture
from qkov.core.atomic import write_json
from qkov.core.circuit import Array, Circuit, Factor, Tokens
from qkov.core.digest import digest_of
from qkov.core.errors import QkovError
from qkov.core.heads import Head
from qkov.core.tensors import load_tensors, save_tensors
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Factors:
    weights: Weights
    vocabulary: Vocabulary
    embeddings: dict[str, Tokens]  # by kind; normed is always there, for the bigram table
    W_query: Array  # W_Q, scaled, and turned by factor.rotary_distance if rotary
    layer_embedding: list[str]
    params: dict[str, Any]
    digest: str = ""  # of the stored tensors

    @classmethod
    def load(cls, folder: Path = FACTORS, numpy: bool = False) -> "Factors":
        if not (folder / "factors.json").is_file():
            raise QkovError(f"{folder} has no factors. Run `dvc repro factor` in a qkov project.")
        about = json.loads((folder / "factors.json").read_bytes())
        if about["format_version"] > FORMAT_VERSION:
            raise QkovError(f"{folder} was written by a newer qkov. Upgrade qkov to read it.")
        tensors = load_tensors(folder / "factors.safetensors", numpy)
        W_query = tensors.pop("W_query")
        embeddings = {kind: Tokens(vectors) for kind, vectors in tensors.items()}
        facts = (about[name] for name in ("layer_embedding", "params", "digest"))
        return cls(
            Weights.load(folder, numpy), Vocabulary.load(folder), embeddings, W_query, *facts
        )

    def save(self, folder: Path, rebuild_error: dict[str, float]) -> None:
        """Only what depends on the parameters. The model saves the rest, beforehand."""
        vectors = {kind: tokens.vectors for kind, tokens in self.embeddings.items()}
        save_tensors(folder / "factors.safetensors", vectors | {"W_query": self.W_query})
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

    def qk(self, head: Head) -> Circuit:
        """How much a destination attends to a source."""
        E = self.E(head.layer)
        return Circuit(Factor(E, self.weights.W_K[head]), Factor(E, self.W_query[head]))

    def ov(self, head: Head) -> Circuit:
        """How much attending to a source raises an output."""
        W_V, W_O = self.weights.W_V[head], self.weights.W_O[head]
        return Circuit(Factor(self.E(head.layer), W_V), Factor(self.outputs, W_O.T))

    def qk_through(self, head: Head, through: Head) -> Circuit:
        """The QK circuit, where the source is read by an earlier head and passed to the keys."""
        w = self.weights
        keys = w.W_V[through] @ (w.W_O[through] @ w.W_K[head])
        return Circuit(Factor(self.E(through.layer), keys), Factor(self.E(head.layer), w.W_Q[head]))

    def bigram(self) -> Circuit:
        """How much a token raises an output by the direct path."""
        return Circuit(Factor(self.embeddings["normed"]), Factor(self.outputs))

    def origin(self, **params: Any) -> dict[str, Any]:
        return self.arch.origin(factor=self.params, **params)
