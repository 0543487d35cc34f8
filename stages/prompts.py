from qkov.analyses.prompts.params import PromptsParams
from qkov.analyses.prompts.work import analyse
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage
from qkov.models.run.model import Model


def main(params: PromptsParams) -> None:
    model = Model.load()
    write_tables(analyse(model, params), model.arch.origin(prompts=params))


if __name__ == "__main__":
    run_stage(main, prompts=PromptsParams)
