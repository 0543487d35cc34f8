from qkov.analyses.prompts.params import PromptsParams
from qkov.analyses.prompts.work import analyse
from qkov.core.device import on_device
from qkov.core.factors import Factors
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage
from qkov.models.run.model import Model


@on_device
def main(params: PromptsParams) -> None:
    factors = Factors.load()
    write_tables(analyse(Model.load(), factors, params), factors.origin(prompts=params))


if __name__ == "__main__":
    run_stage(main, prompts=PromptsParams)
