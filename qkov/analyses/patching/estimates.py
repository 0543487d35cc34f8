"""The effect of every site and every edge at once, from one backward pass on the contrast."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.patching.runs import INPUTS, SITES, Runs
from qkov.models.run.model import Hook


def slopes(runs: Runs) -> dict[str, tuple[Tensor, ...]]:
    """The lead's gradient in each layer's queries, keys, values and outputs."""
    seen: dict[str, list[Tensor]] = {site: [] for site in (*INPUTS.values(), "output")}

    def keeping(site: str) -> Hook:
        def keep(layer: int, new: Tensor) -> Tensor:
            seen[site].append(new)
            return runs.among(site, layer, new) if site in ("key", "value") else new

        return keep

    with torch.enable_grad():
        start = runs.contrast.stream[0].detach().requires_grad_()
        lead = runs.lead(runs.model.resume(0, start, runs.at, **{x: keeping(x) for x in seen}))
        found = torch.autograd.grad(lead.sum(), [x for values in seen.values() for x in values])
    layers = runs.model.arch.n_layers
    return {site: found[n * layers : (n + 1) * layers] for n, site in enumerate(seen)}


def site_gains(runs: Runs, by_output: tuple[Tensor, ...]) -> Float[Tensor, "site layer head row"]:
    """A head's own softmax is computed again, since it is far from linear. What follows is not."""

    def gains(site: str, layer: int) -> Tensor:
        return (runs.change(layer, site) * by_output[layer]).sum((2, 3)).T

    layers = range(len(by_output))
    return torch.stack([torch.stack([gains(site, n) for n in layers]) for site in SITES])


def _to_stream(runs: Runs, site: str, layer: int, slope: Tensor) -> Float[Tensor, "head n"]:
    """Each head's slope, taken back through its own weights and the norm to the stream."""
    model, w, stream = runs.model, runs.model.weights, runs.contrast.stream[layer]
    with torch.enable_grad():
        x = stream.expand(slope.shape[1], *stream.shape).requires_grad_()  # a copy for each head
        own = torch.einsum("hrpm,hmd->rhpd", model.read(x), w.by_head(w.reader(site)[layer]))
        read = model.place(site, layer, model.adjust(site, layer, own), runs.at)
        (found,) = torch.autograd.grad(read, x, slope)
    return found.flatten(1)


def edge_gains(
    runs: Runs, by_site: dict[str, tuple[Tensor, ...]]
) -> Float[Tensor, "kind layer head layer head"]:
    """Summed over the rows."""
    arch, W_O = runs.model.arch, runs.model.weights.W_O
    written = torch.empty(arch.n_layers, arch.n_heads, runs.at.numel() * arch.d_model)
    for layer, room in enumerate(written):
        room[:] = (runs.moved(layer).transpose(0, 1).flatten(1, 2) @ W_O[layer]).flatten(1)
    gains = torch.zeros(len(INPUTS), *2 * (arch.n_layers, arch.n_heads))
    for kind, site in enumerate(INPUTS.values()):
        for later in range(1, arch.n_layers):
            wanted = _to_stream(runs, site, later, by_site[site][later])
            gains[kind, :later, :, later] = written[:later] @ wanted.T
    return gains
