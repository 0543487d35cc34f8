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

from qkov.circuits.architecture import FACTORS, Architecture
from qkov.circuits.arrays import rotate
from qkov.circuits.vocabulary import Vocabulary
from qkov.circuits.weights import Weights
from qkov.models.run.attention import each_head, in_view
from qkov.models.run.mlp import Mlps
from qkov.models.run.norms import capped, centre, head_scale, output_scale
from qkov.models.run.products import through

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
    mlps: Mlps

    @classmethod
    def load(cls, folder: Path = FACTORS) -> "Model":
        weights = Weights.load(folder)
        return cls(weights, Vocabulary.load(folder), Mlps.load(folder, weights.arch))

    def save(self, folder: Path) -> None:
        for part in (self.weights, self.vocabulary, self.mlps):
            part.save(folder)

    @property
    def arch(self) -> Architecture:
        return self.weights.arch

    def norm(self, x: Stream) -> Stream:
        """N(x): the model's norm, without gain or bias."""
        if self.arch.norm == "none":
            return x
        norm = layer_norm if self.arch.norm == "layer" else rms_norm
        return norm(x, [self.arch.d_model], eps=self.arch.eps)

    def norm_scale(self, x: Stream) -> Float[Tensor, "*batch pos 1"]:
        """What the norm divides by."""
        if self.arch.norm == "none":
            return torch.ones_like(x[..., :1])
        x = centre(x) if self.arch.norm == "layer" else x
        return (x.square().mean(-1, keepdim=True) + self.arch.eps).sqrt()

    def read(self, x: Stream) -> Stream:
        """The stream as attention and MLPs see it."""
        return self.norm(x) if self.arch.norm_before else x

    def embed(self, ids: Any, at: Tensor | None = None) -> Stream:
        ids = torch.as_tensor(ids)
        x = self.weights.W_E[ids]
        if self.arch.positions == "learned":
            return x + self.weights.extras["W_pos"][slice(ids.shape[-1]) if at is None else at]
        return x

    def project(self, site: str, layer: int, x: Stream) -> PerHead:
        """Each head's queries, keys or values, from what it reads, and without positions."""
        w = self.weights
        return self.adjust(site, layer, w.by_head(each_head(x, w.reader(site)[layer])))

    def adjust(self, site: str, layer: int, x: PerHead) -> PerHead:
        """Queries and keys get their bias, and any norm."""
        if site == "value":
            return x
        w = self.weights
        x = x + w.by_head((w.b_Q if site == "query" else w.b_K)[layer, :, None])
        return x if self.arch.qk_norm == "none" else x / head_scale(w, site, layer, x)

    def place(self, site: str, layer: int, x: PerHead, at: Int[Tensor, "*batch pos"]) -> PerHead:
        """Queries or keys as they are at these positions."""
        tensors = self.weights.extras
        if site == "value" or self.arch.positions == "learned":
            return x
        if self.arch.positions == "rotary":
            turned: Tensor = rotate(x, at[..., None, :, None] * tensors["frequencies"][layer])
            return turned
        return x + tensors["Q_pos" if site == "query" else "K_pos"][layer][:, at].movedim(0, -3)

    def attend(self, layer: int, q: PerHead, k: PerHead, at: Tensor) -> Tensor:
        """The pattern of queries at the positions `at`."""
        about = self.arch.layers[layer]
        seen = in_view(at, k.shape[-2], about.window)[..., None, :, :]
        scores = capped(q * about.scale @ k.mT, self.arch.score_cap)
        return scores.masked_fill_(~seen, -torch.inf).softmax(-1)

    def reading(self, layer: int, direction: Stream) -> PerHead:
        """What to multiply each head's output by, for what it writes along `direction`."""
        return each_head(direction, self.weights.W_O[layer].mT)

    def _summed(self, layer: int, output: PerHead) -> Stream:
        side_by_side, w = output.transpose(-2, -3).flatten(-2), self.weights
        return through(side_by_side, w.W_O[layer].flatten(0, 1)) + w.b_O[layer]

    def write(self, layer: int, output: PerHead) -> Stream:
        """What a layer's heads add to the stream."""
        x = self._summed(layer, output)
        return x / output_scale(self.weights, layer, x) if self.arch.norm_after else x

    def write_scale(self, layer: int, output: PerHead) -> Float[Tensor, "*batch 1 pos 1"]:
        """What a norm after attention divides every head's output by, and 1 without one."""
        if not self.arch.norm_after:
            return torch.ones_like(output[..., :1, :, :1])
        return output_scale(self.weights, layer, self._summed(layer, output))[..., None, :, :]

    def mlp(self, layer: int, x: Stream) -> Stream:
        return self.mlps(layer, self.read(x))

    def step(self, layer: int, x: Stream, at: Tensor | None = None, **hooks: Hook) -> Stream:
        """One layer. Keys and values stand at positions 0, 1, 2 and so on.

        So a caller that runs only the positions `at` must hook those two, and give them whole.
        """

        def hooked(site: str, value: Tensor) -> Tensor:
            replaced = hooks[site](layer, value) if site in hooks else None
            return value if replaced is None else replaced

        about, x = self.arch.layers[layer], hooked("stream", x)
        at = torch.arange(x.shape[-2], device=x.device) if at is None else at
        read = self.read(x)
        q, k, v = (
            hooked(site, self.place(site, layer, self.project(site, layer, read), at))
            for site in ("query", "key", "value")
        )
        if "pattern" in hooks or self.arch.score_cap:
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

    def uncapped(self, normed: Stream, tokens: Any = None) -> Tensor:
        """Centred logits before any cap: of every token, or of one token for each row."""
        w = self.weights
        if tokens is None:
            return through(normed, w.W_U).add_(w.b_U)
        return (normed * w.W_U.T[tokens]).sum(-1, keepdim=True) + w.b_U[tokens, None]

    def cap(self, uncapped: Tensor, normed: Stream) -> Tensor:
        """The logits, apart from a constant in each row. A cap sees them with their mean."""
        if not self.arch.logit_cap:
            return uncapped
        mean = self.weights.extras["U_mean"]
        return capped(uncapped + normed @ mean[:-1, None] + mean[-1], self.arch.logit_cap)

    def logits(self, final: Stream) -> Float[Tensor, "*batch pos vocab"]:
        """Centred over the vocabulary."""
        normed = self.norm(final)
        logits = self.cap(self.uncapped(normed), normed)
        return centre(logits) if self.arch.logit_cap else logits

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
