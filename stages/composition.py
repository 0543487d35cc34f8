from qkov.analyses.composition.params import CompositionParams
from qkov.analyses.composition.work import analyse
from qkov.core.device import on_device
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage
from qkov.core.weights import Weights


@on_device
def main(params: CompositionParams) -> None:
    weights = Weights.load()
    write_tables(analyse(weights, params), weights.arch.origin(composition=params))


if __name__ == "__main__":
    run_stage(main, composition=CompositionParams)
