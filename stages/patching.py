import torch

from qkov.analyses.patching.params import PatchingParams
from qkov.analyses.patching.work import analyse
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.memo import BY_TASK, Memo
from qkov.store.parquet import write_tables
from qkov.store.record import files_metadata


@on_device
def main(params: PatchingParams) -> None:
    model = Model.load()
    origin = model.arch.origin(patching=params) | files_metadata(params)
    with Memo(BY_TASK / "patching", model.arch, params, torch.get_default_device()) as memo:
        write_tables(analyse(model, params.tasks(), params, memo), origin)


if __name__ == "__main__":
    run_stage(main, patching=PatchingParams)
