"""Who pushed each prompt's answer: by head and by source position."""

from contextlib import ExitStack
from pathlib import Path

import torch

from qkov.analyses.prompts.params import PromptsParams, check_size
from qkov.analyses.prompts.work import COLUMNS, explain
from qkov.core.architecture import FACTORS
from qkov.core.stage import run_stage
from qkov.core.table import streaming
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights
from qkov.models.run.runners import open_runner

OUT = Path("data/prompts")


@torch.no_grad()
def main(params: PromptsParams) -> None:
    weights, vocabulary, prompts = Weights.load(), Vocabulary.load(FACTORS), params.root
    ids = {
        name: one.encode(name, vocabulary, weights.arch.context) for name, one in prompts.items()
    }
    check_size(list(ids.values()), len(weights.arch.heads()))
    run, origin = open_runner(weights), weights.arch.origin(prompts=params)
    with ExitStack() as files:
        append = {
            table: files.enter_context(streaming(OUT / f"{table}.parquet", columns, origin))
            for table, columns in COLUMNS.items()
        }
        for name, prompt in prompts.items():
            for table, rows in explain(run, vocabulary, prompt, ids[name]).items():
                append[table](rows.assign(prompt=name))


if __name__ == "__main__":
    run_stage("prompts", PromptsParams, main)
