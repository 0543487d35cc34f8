"""Text that the model writes itself, which shows what it was trained on."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.models.run.model import Hook, Model
from qkov.runtime.progress import progress

CACHE_BYTES = 1.25e9  # for the keys and values of the sequences that are written together
MOST_TOGETHER = 128


def _appending(cache: Tensor, position: int) -> Hook:
    def append(layer: int, new: Tensor) -> Tensor:
        cache[layer, :, :, position] = new[:, :, 0]
        return cache[layer, :, :, : position + 1]

    return append


def _recorder(model: Model, inputs: Tensor) -> Hook:
    """A hook on the stream that fills `inputs` with what each layer reads."""

    def record(layer: int, x: Tensor) -> None:
        inputs[layer] = model.read(x)

    return record


def sample(
    model: Model, inputs: Float[Tensor, "layer count length d_model"], p: Float[Tensor, " vocab"]
) -> tuple[Int[Tensor, "count length"], Float[Tensor, " vocab"]]:
    """Seeded sequences, and how likely the model finds each token. It fills `inputs` on the way.

    A model with no BOS starts from tokens drawn by `p`. A draw is the largest logit after Gumbel
    noise, which, unlike a cumulative sum, other processors' rounding seldom changes.
    """
    arch, generator = model.arch, torch.Generator().manual_seed(0)
    _, count, length, _ = inputs.shape
    ids = torch.multinomial(p.cpu(), count * length, True, generator=generator)
    ids = ids.view(count, length).to(p.device)
    ids[:, : arch.first] = arch.bos or 0
    noise = torch.empty(arch.vocab + 2**22, device="cpu").exponential_(generator=generator)
    noise = -noise.log().to(p.device)
    stretches, roots = noise.unfold(0, arch.vocab, 1), torch.zeros(arch.vocab)
    each = 8 * arch.n_layers * arch.n_heads * length * arch.d_head
    together = max(1, min(MOST_TOGETHER, int(CACHE_BYTES / each)))
    for part, read in zip(ids.split(together), inputs.split(together, 1), strict=True):
        keys, values = torch.empty(2, arch.n_layers, len(part), arch.n_heads, length, arch.d_head)
        predicted = torch.zeros(len(part), arch.vocab)
        for position in progress("describe: sampling", range(length), "step"):
            at = torch.tensor([position])
            hooks = {"key": _appending(keys, position), "value": _appending(values, position)}
            hooks["stream"] = _recorder(model, read[:, :, position : position + 1])
            logits = model.logits(model.resume(0, model.embed(part[:, at], at), at, **hooks))[:, 0]
            predicted += logits.softmax(-1)
            if position + 1 < length:
                drawn = torch.randint(
                    len(stretches), (len(part),), generator=generator, device="cpu"
                )
                part[:, position + 1] = logits.add_(stretches[drawn]).argmax(-1)
        roots += predicted.sqrt().sum(0)  # so that one sequence's topic does not pass for common
    return ids, roots.square() / roots.square().sum()
