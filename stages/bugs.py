from qkov.analyses.bugs.params import BugsParams
from qkov.analyses.bugs.work import analyse
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables


@on_device
def main(params: BugsParams) -> None:
    factors = Factors.load()
    corpus = Corpus.load()
    origin = factors.origin(corpus=corpus.params, bugs=params)
    write_tables(analyse(Model.sharing(factors), factors, corpus, params), origin)


if __name__ == "__main__":
    run_stage(main, bugs=BugsParams)
