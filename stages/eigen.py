from qkov.analyses.eigen.params import EigenParams
from qkov.analyses.eigen.work import analyse
from qkov.core.device import on_device
from qkov.core.factors import Factors
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage


@on_device
def main(params: EigenParams) -> None:
    factors = Factors.load()
    write_tables(analyse(factors, params), factors.origin(eigen=params))


if __name__ == "__main__":
    run_stage(main, eigen=EigenParams)
