from qkov.analyses.corpus.params import CorpusParams
from qkov.analyses.corpus.work import analyse
from qkov.core.device import on_device
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage
from qkov.models.run.model import Model


@on_device
def main(params: CorpusParams) -> None:
    model = Model.load()
    write_tables(analyse(model, params), model.arch.origin(corpus=params))


if __name__ == "__main__":
    run_stage(main, corpus=CorpusParams)
