"""Skip-trigram bugs, named and found."""

from pathlib import Path

import torch

from qkov.analyses.bugs.found import FOUND, search, trial_rows
from qkov.analyses.bugs.named import NAMED, REPAIRS, examine
from qkov.analyses.bugs.params import BugsParams
from qkov.core.architecture import FACTORS
from qkov.core.corpus import corpus_params, read_frequencies, read_windows
from qkov.core.factors import Factors
from qkov.core.stage import run_stage
from qkov.core.table import write_table
from qkov.core.vocabulary import Vocabulary
from qkov.models.run.runners import open_runner

OUT = Path("data/bugs")


@torch.no_grad()
def main(params: BugsParams) -> None:
    factors, vocabulary = Factors.load(), Vocabulary.load(FACTORS)
    run, has_heads = open_runner(factors.weights), factors.weights.arch.n_layers > 0
    named, repairs, found = [], [], []
    for name, case in params.cases.items() if has_heads else ():
        rows, repair_rows = examine(name, case, factors, run, vocabulary)
        named += rows
        repairs += repair_rows
    if has_heads and params.found:
        text = [token for window in read_windows() for token in window if token != vocabulary.bos]
        bugs = search(factors, run, vocabulary, torch.from_numpy(read_frequencies()), params.found)
        for rank, bug in enumerate(bugs, start=1):
            found += trial_rows(bug, rank, run, vocabulary, text)

    origin = factors.origin(corpus=corpus_params(), bugs=params)
    write_table(OUT / "named.parquet", NAMED, named, origin)
    write_table(OUT / "repairs.parquet", REPAIRS, repairs, origin)
    write_table(OUT / "found.parquet", FOUND, found, origin)


if __name__ == "__main__":
    run_stage("bugs", BugsParams, main)
