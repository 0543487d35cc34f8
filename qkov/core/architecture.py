"""What the factor stage learnt about a model, apart from its tensors."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from qkov.core.heads import Head, choose_heads

FACTORS = Path("data/factor")


@dataclass(frozen=True)
class Architecture:
    source: dict[str, str]  # the model's name, and the commit or hash of its files
    family: str
    n_layers: int
    n_heads: int
    d_model: int
    d_head: int
    context: int
    vocab: int
    bos: int | None
    weight_count: int
    attention_only: bool
    norm: Literal["layer", "rms"]
    eps: float
    positions: Literal["learned", "rotary", "shortformer"]
    score_scales: list[float]  # what q . k is multiplied by, for each layer
    modules: dict[str, str]  # where a Hugging Face model keeps its blocks and their parts

    @classmethod
    def load(cls, folder: Path = FACTORS) -> "Architecture":
        return cls(**json.loads((folder / "weights.json").read_bytes()))

    def heads(self, names: str | list[str] = "all", key: str = "") -> list[Head]:
        return choose_heads(names, self.n_layers, self.n_heads, key)

    def head_columns(self) -> dict[str, list[int]]:
        """The first two columns of a table with one row for each head."""
        heads = self.heads()
        return {"layer": [one.layer for one in heads], "head": [one.head for one in heads]}

    def origin(self, **params: Any) -> dict[str, Any]:
        """Metadata for a table that was made from this model with these parameter sections."""
        dumped = {k: v if isinstance(v, dict) else v.model_dump() for k, v in params.items()}
        return {"model": self.source, "params": dumped}
