from collections.abc import Iterator

import torch

from qkov.analyses.bugs.found import search, trial_rows
from qkov.analyses.bugs.named import examine
from qkov.analyses.bugs.params import BugsParams
from qkov.analyses.bugs.tables import FOUND, NAMED, REPAIRS
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.models.run.model import Model
from qkov.store.table import Rows


def analyse(model: Model, factors: Factors, corpus: Corpus, params: BugsParams) -> Iterator[Rows]:
    yield from (table.rows() for table in (NAMED, REPAIRS, FOUND))
    if not model.arch.n_layers:
        return
    for name, case in params.cases.items():
        yield from examine(name, case, model, factors)
    if count := model.arch.amount("bugs.found", params.found):
        text = [token for token in corpus.windows.ravel().tolist() if token != model.arch.bos]
        words = model.arch.amount("bugs.words", params.words)
        bugs = search(model, factors, torch.as_tensor(corpus.p), count, words)
        for rank, bug in enumerate(bugs, start=1):
            yield FOUND.rows(trial_rows(bug, rank, model, text))
