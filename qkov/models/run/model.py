"""Running a model on a batch, with hooks that read or replace what its heads compute."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm, scaled_dot_product_attention

from qkov.core.architecture import FACTORS, Architecture
from qkov.core.errors import QkovError
from qkov.core.tensors import load_tensors, save_tensors
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights
from qkov.models.run.attention import centre, each_head, in_view, rotate
from qkov.models.run.mlp import run_mlp

Stream = Float[Tensor, "*batch pos d_model"]
PerHead = Float[Tensor, "*batch head pos d_head"]
Hook = Callable[[int, Tensor], Tensor | None]  # given a layer and a value; None keeps the value
Trace = dict[str, list[Tensor]]  # by site, then by layer
# In the order of a layer. `stream` is its input, and `output` is each head's mix of values.
SITES = ("stream", "query", "key", "value", "pattern", "output", "mlp")
BATCH_TOKENS = 2048  # enough for fast products, and few enough for the processor's cache
LOGIT_ROWS = 128


@dataclass(frozen=True)
class Model:
    weights: Weights
    vocabulary: Vocabulary
    mlps: list[dict[str, Tensor]]  # each layer's tensors
    files: Path  # the model as it was published

    @classmethod
    def load(cls, folder: Path = FACTORS) -> "Model":
        weights = Weights.load(folder)
        mlps: list[dict[str, Tensor]] = [{} for _ in weights.arch.layers]
        if not weights.arch.attention_only:
            if not (folder / "mlps.safetensors").is_file():
                raise QkovError(f"{folder} has no MLPs to run. Run `dvc repro factor` again.")
            for name, tensor in load_tensors(folder / "mlps.safetensors").items():
                layer, part = name.split(".")
                mlps[int(layer)][part] = tensor
        return cls(weights, Vocabulary.load(folder), mlps, folder.parent / "model")

    def save(self, folder: Path) -> None:
        self.weights.save(folder)
        self.vocabulary.save(folder)
        named = {f"{n}.{part}": x for n, mlp in enumerate(self.mlps) for part, x in mlp.items()}
        save_tensors(folder / "mlps.safetensors", named)

    @property
    def arch(self) -> Architecture:
        return self.weights.arch

    def norm(self, x: Stream) -> Stream:
        """N(x): the model's norm, without gain or bias."""
        norm = layer_norm if self.arch.norm == "layer" else rms_norm
        return norm(x, [self.arch.d_model], eps=self.arch.eps)

    def norm_scale(self, x: Stream) -> Float[Tensor, "*batch pos 1"]:
        """What the norm divides by."""
        x = centre(x) if self.arch.norm == "layer" else x
        return (x.square().mean(-1, keepdim=True) + self.arch.eps).sqrt()

    def embed(self, ids: Any, at: Tensor | None = None) -> Stream:
        ids = torch.as_tensor(ids)
        x = self.weights.W_E[ids]
        if self.arch.positions == "learned":
            return x + self.weights.positions["W_pos"][slice(ids.shape[-1]) if at is None else at]
        return x

    def project(self, site: str, layer: int, x: Stream) -> PerHead:
        """The queries, keys or values of a normed stream, before they are told their positions."""
        w = self.weights
        if site == "value":
            return each_head(x, w.W_V[layer])
        W, b = (w.W_Q, w.b_Q) if site == "query" else (w.W_K, w.b_K)
        return each_head(x, W[layer]) + b[layer, :, None]

    def place(self, site: str, layer: int, x: PerHead, at: Int[Tensor, "*batch pos"]) -> PerHead:
        """Queries or keys as they are at these positions."""
        tensors = self.weights.positions
        if site == "value" or self.arch.positions == "learned":
            return x
        if self.arch.positions == "rotary":
            return rotate(x, at[..., None, :, None] * tensors["frequencies"])
        return x + tensors["Q_pos" if site == "query" else "K_pos"][layer][:, at].movedim(0, -3)

    def attend(self, layer: int, q: PerHead, k: PerHead, at: Tensor) -> Tensor:
        """The pattern of queries at the positions `at`."""
        about = self.arch.layers[layer]
        seen = in_view(at, k.shape[-2], about.window)[..., None, :, :]
        return (q * about.scale @ k.mT).masked_fill_(~seen, -torch.inf).softmax(-1)

    def reading(self, layer: int, direction: Stream) -> PerHead:
        """What to multiply each head's output by, for what it writes along `direction`."""
        return each_head(direction, self.weights.W_O[layer].mT)

    def write(self, layer: int, output: PerHead) -> Stream:
        """What a layer's heads add to the stream."""
        side_by_side = output.transpose(-2, -3).flatten(-2)
        return side_by_side @ self.weights.W_O[layer].flatten(0, 1) + self.weights.b_O[layer]

    def mlp(self, layer: int, x: Stream) -> Stream:
        source = repr(self.arch.source)
        return run_mlp(self.arch.layers[layer], self.mlps[layer], self.norm(x), self.files, source)

    def step(self, layer: int, x: Stream, at: Tensor | None = None, **hooks: Hook) -> Stream:
        """One layer. Keys and values stand at positions 0, 1, 2 and so on.

        So a caller that runs only the positions `at` must hook those two, and give them whole.
        """

        def hooked(site: str, value: Tensor) -> Tensor:
            replaced = hooks[site](layer, value) if site in hooks else None
            return value if replaced is None else replaced

        about, x = self.arch.layers[layer], hooked("stream", x)
        at = torch.arange(x.shape[-2], device=x.device) if at is None else at
        read = self.norm(x)
        q, k, v = (
            hooked(site, self.place(site, layer, self.project(site, layer, read), at))
            for site in ("query", "key", "value")
        )
        if "pattern" in hooks:
            output = hooked("pattern", self.attend(layer, q, k, at)) @ v
        else:
            seen = in_view(at, k.shape[-2], about.window)[..., None, :, :]
            output = scaled_dot_product_attention(q, k, v, seen, scale=about.scale)
        return self.finish(layer, x, hooked("output", output), partial(hooked, "mlp"))

    def finish(
        self,
        layer: int,
        x: Stream,
        output: PerHead,
        on_mlp: Callable[[Tensor], Tensor] = lambda x: x,
    ) -> Stream:
        """The rest of a layer, once its heads' outputs are known."""
        about, attended = self.arch.layers[layer], x + self.write(layer, output)
        if about.mlp == "none":
            return attended
        return attended + on_mlp(self.mlp(layer, x if about.parallel else attended))

    def resume(self, start: int, x: Stream, at: Tensor | None = None, **hooks: Hook) -> Stream:
        """The final stream, given the stream that enters layer `start`."""
        assert set(hooks) <= set(SITES), f"{set(hooks)} are not all sites"
        for layer in range(start, self.arch.n_layers):
            x = self.step(layer, x, at, **hooks)
        return x

    def __call__(self, ids: Any, **hooks: Hook) -> Stream:
        """The final stream, for one sequence or a batch of them."""
        return self.resume(0, self.embed(ids), None, **hooks)

    def trace(self, ids: Any, *sites: str) -> Trace:
        """Every layer's value at these sites. `stream` is always there, and ends with the last."""
        trace: Trace = {site: [] for site in ("stream", *sites)}

        def keeper(values: list[Tensor]) -> Hook:
            return lambda _, value: values.append(value)

        final = self(ids, **{site: keeper(trace[site]) for site in sites})
        trace["stream"].append(final)
        return trace

    def logits(self, final: Stream) -> Float[Tensor, "*batch pos vocab"]:
        """Centred logits. In strips of the vocabulary, which BLAS does up to twice as fast."""
        x, w = self.norm(final).reshape(-1, self.arch.d_model), self.weights
        logits = x.new_empty(len(x), self.arch.vocab)
        for b_U, W_U, strip in zip(
            *(t.split(2048, -1) for t in (w.b_U, w.W_U, logits)), strict=True
        ):
            torch.addmm(b_U, x, W_U, out=strip)
        return logits.view(*final.shape[:-1], -1)

    def predictions(self, final: Stream) -> Iterator[Float[Tensor, "rows vocab"]]:
        """The logits of every position in order, a bounded number at a time."""
        return map(self.logits, final.reshape(-1, self.arch.d_model).split(LOGIT_ROWS))

    def losses(self, final: Stream, targets: Int[Tensor, "*batch pos"]) -> Tensor:
        """Minus the log-probability of each target."""
        parts = zip(self.predictions(final), targets.reshape(-1).split(LOGIT_ROWS), strict=True)
        cross_entropy = torch.nn.functional.cross_entropy
        return torch.cat([cross_entropy(*part, reduction="none") for part in parts]).view_as(
            targets
        )


def batches(sequences: Any, tokens: int = BATCH_TOKENS) -> Sequence[Int[Tensor, "batch pos"]]:
    ids = torch.as_tensor(sequences)
    return list(ids.split(max(1, tokens // ids.shape[1])))
