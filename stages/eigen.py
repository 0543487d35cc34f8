from qkov.analyses.eigen.params import EigenParams
from qkov.analyses.eigen.work import analyse
from qkov.circuits.factors import Factors
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables


@on_device
def main(params: EigenParams) -> None:
    factors = Factors.load()
    write_tables(analyse(factors, params), factors.origin(eigen=params))


if __name__ == "__main__":
    run_stage(main, eigen=EigenParams)
