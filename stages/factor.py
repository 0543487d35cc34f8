from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.work import analyse, factorise
from qkov.core.architecture import FACTORS
from qkov.core.parquet import DATA, write_tables
from qkov.core.stage import run_stage
from qkov.models.load.checked import load_model


def main(params: FactorParams) -> None:
    model, errors = load_model(DATA / "model")
    factors = factorise(model, params)
    # No parameter changes these two, so the stages that read only them are spared a rerun.
    model.save(FACTORS)
    write_tables(analyse(model), model.arch.origin())
    factors.save(FACTORS, errors)


if __name__ == "__main__":
    run_stage(main, factor=FactorParams)
