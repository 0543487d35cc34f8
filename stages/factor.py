from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.store import store_factors
from qkov.analyses.factor.work import analyse
from qkov.core.architecture import FACTORS, Architecture
from qkov.core.parquet import DATA, write_tables
from qkov.core.stage import run_stage
from qkov.core.vocabulary import Vocabulary


def main(params: FactorParams) -> None:
    store_factors(DATA / "model", FACTORS, params)
    write_tables(analyse(Vocabulary.load(FACTORS)), Architecture.load().origin())


if __name__ == "__main__":
    run_stage(main, factor=FactorParams)
