from qkov.analyses.examples.params import ExamplesParams
from qkov.analyses.examples.work import analyse
from qkov.core.factors import Factors
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage


def main(params: ExamplesParams) -> None:
    factors = Factors.load()
    write_tables(analyse(factors, params), factors.origin(examples=params))


if __name__ == "__main__":
    run_stage(main, examples=ExamplesParams)
