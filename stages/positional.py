from qkov.analyses.positional.params import PositionalParams
from qkov.analyses.positional.work import analyse
from qkov.core.corpus import Corpus
from qkov.core.device import on_device
from qkov.core.factors import Factors
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage
from qkov.models.run.model import Model


@on_device
def main(params: PositionalParams) -> None:
    factors, corpus = Factors.load(), Corpus.load()
    origin = factors.origin(corpus=corpus.params, positional=params)
    write_tables(analyse(Model.load(), factors, corpus, params), origin)


if __name__ == "__main__":
    run_stage(main, positional=PositionalParams)
