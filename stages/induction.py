from qkov.analyses.eigen.params import EigenParams
from qkov.analyses.induction.params import InductionParams
from qkov.analyses.induction.work import analyse
from qkov.circuits.factors import Factors
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import DATA, read_table, write_tables


@on_device
def main(params: InductionParams, eigen: EigenParams) -> None:
    factors = Factors.load()
    composition = read_table(DATA / "composition/scores.parquet")
    origin = factors.origin(induction=params, eigen=eigen)
    write_tables(analyse(Model.sharing(factors), factors, composition, params, eigen), origin)


if __name__ == "__main__":
    run_stage(main, induction=InductionParams, eigen=EigenParams)
