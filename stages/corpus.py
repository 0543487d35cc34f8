from qkov.analyses.corpus.params import CorpusParams
from qkov.analyses.corpus.work import analyse
from qkov.circuits.factors import Factors
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables


@on_device
def main(params: CorpusParams) -> None:
    factors = Factors.load()
    write_tables(analyse(Model.sharing(factors), factors, params), factors.origin(corpus=params))


if __name__ == "__main__":
    run_stage(main, corpus=CorpusParams)
