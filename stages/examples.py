from qkov.analyses.examples.params import ExamplesParams, RankingParams
from qkov.analyses.examples.work import analyse
from qkov.core.description import load_description
from qkov.core.device import on_device
from qkov.core.factors import Factors
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage


@on_device
def main(params: ExamplesParams, tables: RankingParams) -> None:
    factors = Factors.load()
    origin = factors.origin(examples=params, tables=tables)
    write_tables(analyse(factors, load_description(), params, tables.ranking), origin)


if __name__ == "__main__":
    run_stage(main, examples=ExamplesParams, tables=RankingParams)
