"""The calls of `Circuits` that run texts, on token ids. Most take a batch of one length."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int
from numpy.typing import NDArray
from torch import Tensor

from qkov.analyses.prompts.explanation import as_stored, explanation, prediction_rows
from qkov.analyses.prompts.params import Encoded, Prompt
from qkov.analyses.prompts.prediction import PREDICTION_SITES, Prediction
from qkov.api.changed_model import ChangedModel
from qkov.circuits.chat import Chat
from qkov.circuits.components import AllNeurons, Component, End, Head, Neuron, Resid
from qkov.circuits.vocabulary import TextIds
from qkov.engine.address import Address
from qkov.engine.edits import as_hooked, locate
from qkov.engine.sampling import FEW_STARTS, Continuation, TokenDrawer
from qkov.measures.terms import TOP_RUNG
from qkov.measures.why import WHY_SITES, score_parts
from qkov.models.run.model import BATCH_TOKENS, Model
from qkov.runtime.errors import QkovError

Batch = Int[Tensor, "text pos"]
Floats = NDArray[np.float32]
Result = TypeVar("Result")
HOTTEST = 1e9  # a temperature at which every token is as likely as any other


def in_batches(
    changed: ChangedModel,
    work: Callable[..., list[Result]],
    texts: Sequence[list[int]],
    n_new_tokens: int = 0,
) -> list[Result]:
    """`work`'s result for each text. Texts of one length run together, so none is padded."""
    by_length: dict[int, list[int]] = {}
    for place, text in enumerate(texts):
        by_length.setdefault(len(text), []).append(place)
    results: dict[int, Result] = {}
    for length, places in by_length.items():
        size = max(1, BATCH_TOKENS // (length + n_new_tokens))
        for start in range(0, len(places), size):
            batch = places[start : start + size]
            ids = torch.tensor([texts[place] for place in batch])
            results.update(zip(batch, work(changed, ids), strict=True))
    return [results[place] for place in range(len(texts))]


def _every_part(model: Model) -> list[Address]:
    arch = model.arch
    layers = range(arch.n_layers)
    neurons = [AllNeurons(layer) for layer in layers if model.mlps.n_neurons(layer)]
    streams = [Resid(layer) for layer in range(arch.n_layers + 1)]
    parts: list[Component] = [End.EMBEDDING, *streams, *arch.heads(), *arch.mlps(), *neurons]
    return list(map(Address, parts))


def kept_values(
    changed: ChangedModel, ids: Batch, keep: list[Address] | None
) -> list[dict[Address, Floats]]:
    """For each text. The logits are read off the final stream."""
    model = changed.model
    keep = keep or _every_part(model)
    changed.loaded.prepare_for(address.component for address in keep)
    final = Resid(model.arch.n_layers)
    spots = [
        locate(model, final if address.component is End.LOGITS else address.component).at(
            address.indices(ids.shape[1], "keep")
        )
        for address in keep
    ]
    by_address = {}
    for address, value in zip(keep, changed.run(ids).read(spots), strict=True):
        part = address.component
        shown = model.logits(value) if part is End.LOGITS else as_hooked(model, part, value)
        by_address[address] = (shown[..., 0] if isinstance(part, Neuron) else shown).numpy(
            force=True
        )
    return [
        {address: rows[text] for address, rows in by_address.items()} for text in range(len(ids))
    ]


def predict(changed: ChangedModel, ids: Batch, k: int) -> list[pd.DataFrame]:
    model = changed.model
    last = changed.run(ids).recording.final[:, -1]
    return [prediction_rows(model, row, k) for rows in model.logit_batches(last) for row in rows]


def losses(changed: ChangedModel, ids: Batch) -> list[Floats]:
    if ids.shape[1] < 2:
        return list(np.zeros((len(ids), 0), np.float32))
    final = changed.run(ids).recording.final
    return list(changed.model.losses(final[:, :-1], ids[:, 1:].contiguous()).numpy(force=True))


def generate(
    changed: ChangedModel,
    prompts: Batch,
    n_tokens: int,
    temperature: float,
    seed: int,
    ends: Collection[int],
) -> list[list[int]]:
    """The new tokens, until every text has had one of the `ends`.

    Each step runs only the new token. Every text gets the same noise, as if it were alone.
    """
    model = changed.model
    n_texts, length = prompts.shape
    continuation = Continuation(model, n_texts, length + n_tokens)
    drawer = TokenDrawer(model.arch.vocab, torch.Generator().manual_seed(seed), FEW_STARTS)
    ids = prompts
    for _ in range(n_tokens):
        run = changed.applied_to(continuation.step(ids[:, continuation.n_run :]), ids, length)
        logits = model.logits(run.recording.final[:, -1])
        new = (logits + min(temperature, HOTTEST) * drawer.noise(1)).argmax(-1, keepdim=True)
        ids = torch.cat([ids, new], dim=1)
        if torch.isin(ids[:, length:], ids.new_tensor(list(ends))).any(1).all():
            break
    return list(ids[:, length:].tolist())


def attention(changed: ChangedModel, ids: list[int], described: bool) -> Floats:
    arch = changed.model.arch
    batch = torch.tensor([ids])
    if described:
        surrogate = changed.loaded.surrogate
        by_layer = [surrogate.patterns(layer, batch)[TOP_RUNG] for layer in range(arch.n_layers)]
    else:
        by_layer = changed.run(batch, "pattern").recording.pattern
    no_layers = torch.zeros(0, arch.n_heads, len(ids), len(ids))
    return torch.cat([no_layers, *by_layer]).numpy(force=True)


def why(
    changed: ChangedModel, ids: list[int], head: Head, dest: int, source: int, versus: int | None
) -> pd.DataFrame:
    """The positions count from 0."""
    model = changed.model
    earliest = max(0, dest + 1 - model.arch.layers[head.layer].window)
    for key, position in {"source": source, "versus": versus}.items():
        if position is not None and not earliest <= position <= dest:
            raise QkovError(
                f"{key} is position {position}, but from position {dest}, {head} sees only "
                f"{earliest} to {dest}. Choose one of those."
            )
    if changed.changes.get(Address(head)) == "described":
        raise QkovError(f"{head} is described, so no query or key decides where it looks.")
    run = changed.run(torch.tensor(ids), *WHY_SITES)
    score, sides = score_parts(run, head, dest, source, versus)
    rows = [
        (side, part, parts[part])
        for side, parts in sides.items()
        for part in sorted(parts, key=lambda part: -abs(parts[part]))
    ]
    table = pd.DataFrame(rows, columns=["side", "part", "score"])
    pattern = run.recording.pattern[head.layer][head.head, dest]
    table.attrs.update(score=score, attention=float(pattern[source]))
    if versus is not None:
        table.attrs.update(versus_attention=float(pattern[versus]))
    return table


def explain(
    changed: ChangedModel,
    given: str | Chat | list[int],
    ids: TextIds,
    answers: list[int],
    rivals: list[int],
    with_effects: bool,
) -> dict[str, pd.DataFrame]:
    """With changes, probabilities gain an `unchanged`."""
    loaded = changed.loaded
    model = loaded.model
    prediction = Prediction(changed.run(torch.tensor(ids), *PREDICTION_SITES), answers, rivals)
    text = given if isinstance(given, tuple) else model.vocabulary.text_of(ids)
    prompt = Prompt.model_construct(text=text)
    means = loaded.means if with_effects else None
    tables = as_stored(explanation(prediction, prompt, Encoded(ids, [], [], []), means))
    if changed.changes:
        p = model.logits(model(ids)[-1]).double().softmax(-1).numpy(force=True)
        tables["predictions"]["unchanged"] = p[tables["predictions"]["token_id"]]
        tables["summary"]["unchanged"] = p[prediction.answers].sum()
    return tables
