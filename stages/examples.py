from qkov.analyses.examples.params import ExamplesParams, RankingParams
from qkov.analyses.examples.work import analyse
from qkov.circuits.factors import Factors
from qkov.measures.description import load_description
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables


@on_device
def main(params: ExamplesParams, tables: RankingParams) -> None:
    factors = Factors.load()
    origin = factors.origin(examples=params, tables=tables)
    write_tables(analyse(factors, load_description(), params, tables.ranking), origin)


if __name__ == "__main__":
    run_stage(main, examples=ExamplesParams, tables=RankingParams)
