from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.work import analyse, store_factors
from qkov.circuits.architecture import FACTORS, Architecture
from qkov.circuits.vocabulary import Vocabulary
from qkov.runtime.stage import run_stage
from qkov.store.parquet import DATA, write_tables


def main(params: FactorParams) -> None:
    store_factors(DATA / "model", FACTORS, params)
    write_tables(analyse(Vocabulary.load(FACTORS)), Architecture.load().origin())


if __name__ == "__main__":
    run_stage(main, factor=FactorParams)
