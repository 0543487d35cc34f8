"""`Circuits.predict`, `losses`, `generate` and `why`, on token ids."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from qkov.analyses.prompts.explanation import prediction_rows
from qkov.api.changes import Changes
from qkov.circuits.components import Head
from qkov.measures.why import WHY_SITES, score_parts
from qkov.models.run.cache import GrowingCache
from qkov.models.run.changes import editing
from qkov.runtime.errors import QkovError


def _final(changes: Changes, ids: list[int]) -> Tensor:
    return changes.loaded.model(ids, **editing(changes.edits(ids)))


def predict(changes: Changes, ids: list[int], k: int) -> pd.DataFrame:
    model = changes.loaded.model
    return prediction_rows(model, model.logits(_final(changes, ids)[-1]), k)


def losses(changes: Changes, ids: list[int]) -> NDArray[np.float32]:
    if len(ids) < 2:
        return np.zeros(0, np.float32)
    targets = torch.tensor(ids[1:])
    return changes.loaded.model.losses(_final(changes, ids)[:-1], targets).numpy(force=True)


def generate(
    changes: Changes, prompt: list[int], n_tokens: int, temperature: float, seed: int
) -> str:
    """Each step runs only the new token."""
    model = changes.loaded.model
    cache = GrowingCache.empty(model.arch, 1, len(prompt) + n_tokens)
    generator = torch.Generator().manual_seed(seed)
    ids = list(prompt)
    n_run = 0
    for _ in range(n_tokens):
        positions = torch.arange(n_run, len(ids))
        embedding = model.embed(torch.tensor([ids[n_run:]]), positions)
        hooks = editing(changes.edits(ids, start=n_run))
        logits = model.logits(model.run_from(0, embedding, positions, cache, **hooks)[0, -1])
        n_run = len(ids)
        if temperature:
            p = ((logits.double() - logits.max()) / temperature).softmax(-1).cpu()
            ids.append(int(p.multinomial(1, generator=generator)))
        else:
            ids.append(int(logits.argmax()))
    return model.vocabulary.continuation(prompt, ids[len(prompt) :])


def why(
    changes: Changes, ids: list[int], head: Head, dest: int, source: int, versus: int | None
) -> pd.DataFrame:
    """The positions count from 0."""
    model = changes.loaded.model
    earliest = max(0, dest + 1 - model.arch.layers[head.layer].window)
    for key, position in {"source": source, "versus": versus}.items():
        if position is not None and not earliest <= position <= dest:
            raise QkovError(
                f"{key} is position {position}, but from position {dest}, {head} sees only "
                f"{earliest} to {dest}. Choose one of those."
            )
    if changes.how.get(head) == "described":
        raise QkovError(f"{head} is described, so no query or key decides where it looks.")
    trace = model.trace(ids, *WHY_SITES, hooks=editing(changes.edits(ids)))
    score, sides = score_parts(model, trace, head, dest, source, versus)
    rows = [
        (side, part, parts[part])
        for side, parts in sides.items()
        for part in sorted(parts, key=lambda part: -abs(parts[part]))
    ]
    table = pd.DataFrame(rows, columns=["side", "part", "score"])
    attention = trace.pattern[head.layer][head.head, dest]
    table.attrs.update(score=score, attention=float(attention[source]))
    if versus is not None:
        table.attrs.update(versus_attention=float(attention[versus]))
    return table


def pattern(changes: Changes, ids: list[int], head: Head) -> NDArray[np.float32]:
    trace = changes.loaded.model.trace(ids, "pattern", hooks=editing(changes.edits(ids)))
    return trace.pattern[head.layer][head.head].numpy(force=True)
