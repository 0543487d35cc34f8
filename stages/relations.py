from qkov.analyses.relations.params import RelationsParams
from qkov.analyses.relations.work import analyse
from qkov.circuits.factors import Factors
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables
from qkov.store.record import files_metadata


def main(params: RelationsParams) -> None:
    factors = Factors.load(numpy=True)
    origin = factors.origin(relations=params) | files_metadata(params)
    write_tables(analyse(factors, params.relations(), params), origin)


if __name__ == "__main__":
    run_stage(main, relations=RelationsParams)
