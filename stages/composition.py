from qkov.analyses.composition.params import CompositionParams
from qkov.analyses.composition.work import analyse
from qkov.circuits.weights import Weights
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables


@on_device
def main(params: CompositionParams) -> None:
    weights = Weights.load()
    write_tables(analyse(weights, params), weights.arch.origin(composition=params))


if __name__ == "__main__":
    run_stage(main, composition=CompositionParams)
