from qkov.analyses.prompts.params import PromptsParams
from qkov.analyses.prompts.work import analyse
from qkov.circuits.factors import Factors
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables


@on_device
def main(params: PromptsParams) -> None:
    factors = Factors.load()
    write_tables(analyse(Model.sharing(factors), factors, params), factors.origin(prompts=params))


if __name__ == "__main__":
    run_stage(main, prompts=PromptsParams)
