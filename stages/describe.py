from qkov.analyses.describe.params import DescribeParams
from qkov.analyses.describe.text import split_corpus
from qkov.analyses.describe.work import analyse
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.measures.description import save_description
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables


@on_device
def main(params: DescribeParams) -> None:
    factors = Factors.load()
    corpus = Corpus.load()
    model = Model.sharing(factors)
    split = split_corpus(model, corpus, params)
    description, tables = analyse(model, factors, split, params)
    save_description(description)
    write_tables(tables, factors.origin(corpus=corpus.params, describe=params))


if __name__ == "__main__":
    run_stage(main, describe=DescribeParams)
