"""Writing text a token at a time."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.engine.run import ModelRun
from qkov.models.run.cache import GrowingCache
from qkov.models.run.hooks import Site
from qkov.models.run.model import Model

NOISE_STARTS = 2**22
FEW_STARTS = 2**17  # enough for a short text


class Continuation:
    """Runs of some sequences, each of which goes on where the last one stopped."""

    def __init__(self, model: Model, n_sequences: int, length: int) -> None:
        self.model = model
        self.cache = GrowingCache.empty(model.arch, n_sequences, length)
        self.n_run = 0

    def step(self, new_ids: Int[Tensor, "sequence pos"], *sites: Site) -> ModelRun:
        """The run of the next tokens. Its recording must be read before the next step."""
        positions = self.n_run + torch.arange(new_ids.shape[1])
        self.n_run += len(positions)
        return ModelRun(self.model, new_ids, sites, cached_positions=positions, cache=self.cache)


class TokenDrawer:
    """A draw is the largest logit after Gumbel noise.

    Unlike a cumulative sum, that is seldom changed by another processor's rounding. Fresh noise for
    every token would be slow, so each draw takes a random stretch of one long run of it.
    """

    def __init__(self, vocab: int, generator: torch.Generator, n_starts: int = 0) -> None:
        self.generator = generator
        length = vocab + (n_starts or NOISE_STARTS)
        noise = torch.empty(length, device="cpu").exponential_(generator=generator)
        gumbel = -noise.log().to(torch.get_default_device())
        self.stretches = gumbel.unfold(dimension=0, size=vocab, step=1)

    def noise(self, n_rows: int) -> Float[Tensor, "row vocab"]:
        starts = torch.randint(
            len(self.stretches), (n_rows,), generator=self.generator, device="cpu"
        )
        return self.stretches.index_select(0, starts.to(self.stretches.device))

    def __call__(self, logits: Float[Tensor, "row vocab"]) -> Int[Tensor, " row"]:
        return self.noise(len(logits)).add_(logits).argmax(-1)
