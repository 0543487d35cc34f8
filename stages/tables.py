import shutil
from pathlib import Path

import torch

from qkov import kernels
from qkov.analyses.tables.params import TablesParams
from qkov.analyses.tables.work import analyse
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.measures.description import load_description
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.digest import digest_of
from qkov.store.memo import Memo
from qkov.store.parquet import DATA, read_table, write_tables


@on_device
def main(params: TablesParams) -> None:
    factors = Factors.load()
    corpus = Corpus.load()
    description = load_description()
    trust = None
    upstream = {"factor": factors.params, "corpus": corpus.params}
    if description:
        trust = read_table(DATA / "describe/heads.parquet")
        upstream |= trust.attrs["params"]
    origin = factors.arch.origin(**upstream, tables=params)

    # An interrupted run's finished heads are used again if none of these has changed.
    inputs = (factors.digest, digest_of(DATA.glob("describe/*")), corpus.p.tolist(), params)
    kernel_code = Path(kernels.__file__).parent.glob("*.py")
    memo = Memo(DATA / ".unfinished-tables", *inputs, torch.get_default_device(), later=kernel_code)
    write_tables(analyse(factors, corpus, description, trust, params, memo), origin)
    shutil.rmtree(memo.folder, ignore_errors=True)


if __name__ == "__main__":
    run_stage(main, tables=TablesParams)
