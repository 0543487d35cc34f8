import torch

from qkov.analyses.graph import sentence
from qkov.analyses.graph.params import GraphParams
from qkov.analyses.graph.work import analyse
from qkov.analyses.patching.params import PatchingParams
from qkov.circuits.factors import Factors
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.memo import BY_TASK, Memo
from qkov.store.parquet import DATA, read_table, write_tables
from qkov.store.record import files_metadata


@on_device
def main(params: GraphParams, patching: PatchingParams) -> None:
    factors = Factors.load()
    origin = factors.origin(graph=params, patching=patching) | files_metadata(patching)
    inputs = (factors.arch, factors.digest, params, torch.get_default_device())
    model = Model.sharing(factors)
    summary = read_table(DATA / "patching/summary.parquet")
    with Memo(BY_TASK / "graph", *inputs, without=[sentence]) as memo:
        write_tables(analyse(model, factors, patching.tasks(), summary, params, memo), origin)


if __name__ == "__main__":
    run_stage(main, graph=GraphParams, patching=PatchingParams)
