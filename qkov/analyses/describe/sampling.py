"""Text that the model writes itself, which shows what it was trained on."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.layer_inputs import LayerInputs
from qkov.circuits.architecture import Architecture
from qkov.engine.sampling import Continuation, TokenDrawer
from qkov.models.run.model import Model
from qkov.models.run.shapes import Windows
from qkov.runtime.progress import progress

CACHE_BYTES = 1.25e9  # for the keys and values of the sequences that are written together
MOST_TOGETHER = 128
TEMPERATURE = 0.9  # at 1, a small model drifts into nonsense, which says little about real text


class Sample(NamedTuple):
    ids: Windows
    p: Float[Tensor, " vocab"]  # how likely the model finds each token, over all of this text


def _sequences_together(arch: Architecture, length: int) -> int:
    keys_and_values = 2 * arch.n_layers * arch.n_heads * length * arch.d_head
    fitting = int(CACHE_BYTES / (keys_and_values * torch.float32.itemsize))
    return max(1, min(MOST_TOGETHER, fitting))


def _special_tokens(model: Model) -> list[int]:
    """These are never drawn. After BOS, SmolLM2-1.7B would write nothing but BOS."""
    added = model.vocabulary.tokenizer.get_added_tokens_decoder()
    special = [token for token, about in added.items() if about.special]
    return [token for token in (*special, *model.vocabulary.start) if token < model.arch.vocab]


def _write(
    model: Model, ids: Windows, layer_inputs: LayerInputs, draw: TokenDrawer
) -> Float[Tensor, "sequence vocab"]:
    """Fills `ids` after the first position, and gives each sequence's summed predictions."""
    n_sequences, length = ids.shape
    continuation = Continuation(model, n_sequences, length)
    predicted = torch.zeros(n_sequences, model.arch.vocab)
    special = _special_tokens(model)
    for position in progress("describe: sampling", range(length), "step"):
        trace = continuation.step(ids[:, position, None], "stream").trace
        layer_inputs.fill(model, trace, slice(position, position + 1))
        logits = model.logits(trace.final).squeeze(1)
        logits[:, special] = -torch.inf
        predicted += logits.softmax(-1)
        if position + 1 < length:
            ids[:, position + 1] = draw(logits / TEMPERATURE)
    return predicted


def sample(model: Model, p: Float[Tensor, " vocab"], out: LayerInputs) -> Sample:
    """As many seeded sequences as `out` has room for. It is filled with what each layer reads.

    A model with no BOS starts from tokens drawn by `p`.
    """
    arch = model.arch
    _, n_sequences, length = out.lengths.shape
    generator = torch.Generator().manual_seed(0)
    ids = torch.multinomial(p.cpu(), n_sequences * length, replacement=True, generator=generator)
    ids = ids.view(n_sequences, length).to(p.device)
    if arch.bos is not None:
        ids[:, 0] = arch.bos
    draw = TokenDrawer(arch.vocab, generator)

    # Sequences are averaged by their roots, so that one sequence's topic does not pass for common.
    roots = torch.zeros(arch.vocab)
    together = _sequences_together(arch, length)
    for batch, inputs in zip(ids.split(together), out.split(together), strict=True):
        roots += _write(model, batch, inputs, draw).sqrt().sum(0)
    return Sample(ids, roots.square() / roots.square().sum())
