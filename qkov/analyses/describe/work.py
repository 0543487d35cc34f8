import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qkov.analyses.describe.effects import Means, ablate, estimate
from qkov.analyses.describe.examples import Examples
from qkov.analyses.describe.fit import fit
from qkov.analyses.describe.links import Moments, link_rows
from qkov.analyses.describe.params import DescribeParams
from qkov.analyses.describe.sampling import sample
from qkov.analyses.describe.scoring import Scorer, score, substitute
from qkov.analyses.describe.tables import EXAMPLES, HEADS, LINKS, PASSAGES, SUBSTITUTION
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.measures.description import Description
from qkov.models.run.model import Model, batches
from qkov.runtime.memory import release_freed_memory
from qkov.runtime.progress import progress
from qkov.store.table import Rows, long_form

LEAST_TOKENS, HELD_OUT_EVERY, EFFECT_TOKENS, TRACED_TOKENS = 1000, 6, 1024, 512
OWN_SHARE = 0.9  # of a token's probability comes from the model's own text, if it wrote any
ABLATION_TOKENS = 256


def _spread(windows: Tensor, tokens: int, least: int) -> Tensor:
    count = min(len(windows), max(least, tokens // windows.shape[1]))
    return windows[np.linspace(0, len(windows) - 1, count).round().astype(int)]


def recut(model: Model, corpus: Corpus, params: DescribeParams) -> Tensor:
    """The corpus's windows in pieces of `describe.window`, with repeats left out."""
    start, text = model.vocabulary.start, torch.as_tensor(corpus.windows[:, model.arch.first :])
    length = min(params.window - len(start), text.shape[1])
    pieces = text.unfold(1, length, length).flatten(0, 1).tolist()
    distinct = dict.fromkeys(tuple(start + piece) for piece in pieces)
    return _spread(torch.tensor(list(distinct)), params.tokens, HELD_OUT_EVERY)


def _read_corpus(model: Model, windows: Tensor, inputs: Tensor) -> tuple[Moments, Examples]:
    """One pass. It also fills `inputs` with what each layer reads, for as many windows as fit."""
    moments, examples, done = Moments(model), Examples(model), 0
    for ids in progress("describe: corpus", batches(windows, TRACED_TOKENS), "batch"):
        trace = model.trace(ids, "stream", "query", "key", "value", "pattern", "output")
        moments.add(trace)
        examples.add(ids, trace)
        room, done = inputs[:, done : done + len(ids)], done + len(ids)
        for of_layer, stream in zip(room, trace["stream"], strict=False):
            of_layer[:] = model.read(stream[: len(of_layer)])
        del trace  # or the next one would be held beside it
        release_freed_memory()
    return moments, examples


def _effects(model: Model, windows: Tensor, means: Means, params: DescribeParams) -> dict[str, Any]:
    """Estimates for all heads, and real ablations where those are weakest.

    That is in the first layer, and for the largest effects: neither is small enough to be linear.
    """
    arch, heads, windows = model.arch, model.arch.heads(), _spread(windows, EFFECT_TOKENS, 1)
    total, direct = (x.ravel() for x in estimate(model, windows, means))
    count = arch.amount("describe.ablations", params.ablations)
    doubtful = sorted(
        zip(heads, total.tolist(), strict=True), key=lambda x: (x[0].layer > 0, -x[1])
    )
    if arch.size > ABLATION_TOKENS / EFFECT_TOKENS:
        windows = _spread(windows[:, : ABLATION_TOKENS // 4], ABLATION_TOKENS, 1)
    exact = ablate(model, windows, means, [head for head, _ in doubtful[:count]])
    return {
        "effect": [exact.get(head, x) for head, x in zip(heads, total.tolist(), strict=True)],
        "exact": [head in exact for head in heads],
        "effect_estimate": total,
        "direct_share": (direct / total).clamp(max=1),
    }


def analyse(
    model: Model, factors: Factors, corpus: Corpus, params: DescribeParams
) -> tuple[Description | None, list[Rows]]:
    """There is no description for a model with no heads, or a corpus too small to fit and score."""
    arch, windows = model.arch, recut(model, corpus, params)
    tokens = windows[:, arch.first :].numel()
    nulls = torch.full((arch.n_layers, arch.n_heads), torch.nan)
    heads = dict.fromkeys(HEADS.columns, [None] * nulls.numel())
    heads |= long_form("layer", "head", trust=nulls)
    empty = [table.rows() for table in (SUBSTITUTION, LINKS, EXAMPLES, PASSAGES)]
    if not arch.n_layers or tokens < LEAST_TOKENS or len(windows) < 4:
        problem = (
            f"Heads are not described: that takes {LEAST_TOKENS:,} tokens of text in "
            f"4 different windows, and there are {tokens:,} in {len(windows)}. "
            "Give more in corpus.path, or raise corpus.run_tokens or describe.tokens."
        )
        if arch.n_layers:
            print(problem, file=sys.stderr)
        return None, [HEADS.rows(heads, problem=problem), *empty]

    is_held_out = torch.arange(len(windows)) % HELD_OUT_EVERY == 1
    fitted, held_out, p = windows[~is_held_out], windows[is_held_out], torch.as_tensor(corpus.p)
    wanted = arch.amount("describe.sampled_tokens", params.sampled_tokens)
    count, own = -(-wanted // windows.shape[1]), len(fitted)
    inputs = torch.empty(arch.n_layers, own + count, windows.shape[1], arch.d_model)
    if count:
        sampled, own_p = sample(model, inputs[:, own:], p)
        fitted, p = torch.cat([fitted, sampled]), OWN_SHARE * own_p + (1 - OWN_SHARE) * p
    moments, examples = _read_corpus(model, torch.cat([fitted[:own], held_out]), inputs[:, :own])
    description = fit(model, factors, fitted, inputs, p)
    del inputs
    release_freed_memory()

    scorer = Scorer(model, factors, description)
    substitution = list(substitute(scorer, held_out, score(scorer, held_out)))
    release_freed_memory()
    heads |= scorer.columns() | _effects(model, windows, moments.mean("output"), params)
    release_freed_memory()
    facts = {"window": windows.shape[1], "sampled_tokens": count * windows.shape[1]}
    facts |= {"fitted_tokens": fitted.numel(), "held_out_tokens": held_out.numel()}
    found = [*link_rows(moments), examples.rows(params.examples), scorer.passage_rows()]
    return description, [HEADS.rows(heads, **facts), *empty, *substitution, *found]
