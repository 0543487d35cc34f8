"""The user's own cases, and then a search for more."""

from collections.abc import Iterator

import torch

from qkov.analyses.bugs.named import examine
from qkov.analyses.bugs.params import BugsParams
from qkov.analyses.bugs.schema import FOUND, NAMED, REPAIRS
from qkov.analyses.bugs.search import search, trial_rows
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.models.run.model import Model
from qkov.store.table import Rows


def analyse(model: Model, factors: Factors, corpus: Corpus, params: BugsParams) -> Iterator[Rows]:
    arch = model.arch
    for table in (NAMED, REPAIRS, FOUND):
        yield table.rows()  # so that each is written, even with nothing to say
    if not arch.n_layers:
        return
    for name, case in params.cases.items():
        yield from examine(name, case, model, factors)

    n_bugs = arch.resolve_auto("bugs.found", params.found)
    is_worthwhile = arch.attention_only or params.search == "always"
    if not n_bugs or not is_worthwhile:
        return
    n_words = arch.resolve_auto("bugs.words", params.words)
    bugs = search(model, factors, torch.as_tensor(corpus.p), n_bugs, n_words)
    text = [token for token in corpus.windows.ravel().tolist() if token != arch.bos]
    yield FOUND.rows(list(trial_rows(bugs, model, text)))
