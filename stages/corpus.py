from qkov.analyses.corpus.params import CorpusParams
from qkov.analyses.corpus.work import analyse
from qkov.circuits.factors import Factors
from qkov.engine.baselines import Means
from qkov.measures.corpus import MEANS
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables
from qkov.store.record import files_metadata


@on_device
def main(params: CorpusParams) -> None:
    factors = Factors.load()
    origin = factors.origin(corpus=params) | files_metadata(params)
    model = Model.sharing(factors)
    means = Means()
    write_tables(analyse(model, factors, params, means), origin)
    means.save(MEANS)


if __name__ == "__main__":
    run_stage(main, corpus=CorpusParams)
