from qkov.analyses.describe.params import DescribeParams
from qkov.analyses.describe.work import analyse
from qkov.core.corpus import Corpus
from qkov.core.description import save_description
from qkov.core.device import on_device
from qkov.core.factors import Factors
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage
from qkov.models.run.model import Model


@on_device
def main(params: DescribeParams) -> None:
    factors, corpus = Factors.load(), Corpus.load()
    description, tables = analyse(Model.load(), factors, corpus, params)
    save_description(description)
    write_tables(tables, factors.origin(corpus=corpus.params, describe=params))


if __name__ == "__main__":
    run_stage(main, describe=DescribeParams)
