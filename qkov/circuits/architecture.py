"""What a model is made of, layer by layer, apart from its tensors."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from qkov.circuits.components import Head, Mlp, choose_heads
from qkov.params.scaling import GPT2_WEIGHTS, amount
from qkov.runtime.errors import QkovError
from qkov.store import migration
from qkov.store.stored import read_stored, reading

if TYPE_CHECKING:
    from pydantic import BaseModel

FACTORS = Path("data/factor")
FORMAT_VERSION = 5  # of that folder, and of the description that goes with it
# "module" is an MLP that only transformers can run, such as a mixture of experts.
MlpKind = Literal["none", "plain", "gated", "module"]


@dataclass(frozen=True)
class Layer:
    scale: float  # what query . key is multiplied by
    window: int  # how many positions a query sees, its own included
    mlp: MlpKind = "none"
    activation: str = ""  # for a module, its path in the model
    parallel: bool = False  # whether the MLP reads the stream from before attention


@dataclass(frozen=True)
class Architecture:
    source: dict[str, str]  # the model's name, and the commit or hash of its files
    family: str
    n_heads: int
    d_model: int
    d_head: int
    context: int
    vocab: int
    bos: int | None
    weight_count: int
    norm: Literal["layer", "rms", "none"]
    eps: float
    positions: Literal["learned", "rotary", "shortformer"]
    layers: list[Layer]
    norm_before: bool = True  # whether attention and MLPs read the stream through a norm
    norm_after: bool = False  # whether what they write passes through one
    qk_norm: Literal["none", "head", "layer"] = "none"  # what a norm on queries and keys spans
    score_cap: float = 0.0  # 0 for none
    logit_cap: float = 0.0
    format_version: int = FORMAT_VERSION

    @classmethod
    def load(cls, folder: Path = FACTORS) -> Architecture:
        return cls.read(folder / "weights.json")

    @classmethod
    def read(cls, file: Path) -> Architecture:
        with reading(file):
            stored = migration.architecture(read_stored(file))
            if stored["format_version"] > FORMAT_VERSION:
                raise QkovError(f"{file} was written by a newer qkov. Upgrade qkov to read it.")
            stored["layers"] = [Layer(**layer) for layer in stored["layers"]]
            known = {field.name for field in fields(cls)}
            return cls(**{name: value for name, value in stored.items() if name in known})

    @property
    def n_layers(self) -> int:
        return len(self.layers)

    @property
    def attention_only(self) -> bool:
        return all(layer.mlp == "none" for layer in self.layers)

    @property
    def size(self) -> float:
        """Beside GPT-2 small, which the defaults that scale their work were chosen on."""
        return self.weight_count / GPT2_WEIGHTS

    def resolve_auto(self, key: str, value: int | Literal["auto"]) -> int:
        """The number that a parameter comes to for this model, if it is `auto`."""
        return amount(key, value, self.weight_count)

    @property
    def first(self) -> int:
        """The position of a text's first token: 1 if BOS comes before it."""
        return int(self.bos is not None)

    def heads(self, names: str | list[str] = "all", key: str = "") -> list[Head]:
        return choose_heads(names, self.n_layers, self.n_heads, key)

    def mlps(self) -> list[Mlp]:
        return [Mlp(layer) for layer, spec in enumerate(self.layers) if spec.mlp != "none"]

    def origin(self, **params: BaseModel | dict[str, object]) -> dict[str, object]:
        """Metadata for a table that was made from this model with these parameter sections."""
        dumped = {
            name: section if isinstance(section, dict) else section.model_dump()
            for name, section in params.items()
        }
        return {"model": self.source, "params": dumped}
