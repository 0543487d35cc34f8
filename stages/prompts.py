import torch

from qkov.analyses.prompts.params import PromptsParams
from qkov.analyses.prompts.work import analyse
from qkov.circuits.factors import Factors
from qkov.engine.baselines import Means
from qkov.measures.corpus import MEANS
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.digest import digest_of
from qkov.store.memo import BY_TASK, Memo
from qkov.store.parquet import write_tables


@on_device
def main(params: PromptsParams) -> None:
    factors = Factors.load()
    model = Model.sharing(factors)
    means = Means.load(MEANS)
    inputs = (factors.arch, factors.digest, factors.params, digest_of([MEANS]))
    with Memo(BY_TASK / "prompts", *inputs, torch.get_default_device()) as memo:
        write_tables(analyse(model, factors, means, params, memo), factors.origin(prompts=params))


if __name__ == "__main__":
    run_stage(main, prompts=PromptsParams)
