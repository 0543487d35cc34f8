"""What a model is made of, layer by layer, apart from its tensors."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from qkov.core.heads import Head, choose_heads

FACTORS = Path("data/factor")


@dataclass(frozen=True)
class Layer:
    scale: float  # what query . key is multiplied by
    window: int  # how many positions a query sees, its own included
    # "module" is an MLP that only transformers can run, such as a mixture of experts.
    mlp: Literal["none", "plain", "gated", "module"] = "none"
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
    norm: Literal["layer", "rms"]
    eps: float
    positions: Literal["learned", "rotary", "shortformer"]
    layers: list[Layer]

    @classmethod
    def load(cls, folder: Path = FACTORS) -> "Architecture":
        return cls.parse((folder / "weights.json").read_bytes())

    @classmethod
    def parse(cls, text: bytes) -> "Architecture":
        stored = json.loads(text)
        if "layers" not in stored:  # format 1 knew only each layer's scale, and stored no MLP
            mlp = "none" if stored["attention_only"] else "module"
            scales, window = stored["score_scales"], stored["context"]
            stored["layers"] = [{"scale": x, "window": window, "mlp": mlp} for x in scales]
        stored["layers"] = [Layer(**layer) for layer in stored["layers"]]
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__})

    @property
    def n_layers(self) -> int:
        return len(self.layers)

    @property
    def attention_only(self) -> bool:
        return all(layer.mlp == "none" for layer in self.layers)

    @property
    def size(self) -> float:
        """Beside GPT-2 small, which the defaults that scale their work were chosen on."""
        return self.weight_count / 124.5e6

    @property
    def first(self) -> int:
        """The position of a text's first token: 1 if BOS comes before it."""
        return int(self.bos is not None)

    def heads(self, names: str | list[str] = "all", key: str = "") -> list[Head]:
        return choose_heads(names, self.n_layers, self.n_heads, key)

    def origin(self, **params: Any) -> dict[str, Any]:
        """Metadata for a table that was made from this model with these parameter sections."""
        dumped = {k: v if isinstance(v, dict) else v.model_dump() for k, v in params.items()}
        return {"model": self.source, "params": dumped}
