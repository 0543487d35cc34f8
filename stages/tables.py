from qkov.analyses.tables.params import TablesParams
from qkov.analyses.tables.resume import Resume
from qkov.analyses.tables.work import analyse
from qkov.core.corpus import Corpus
from qkov.core.factors import Factors
from qkov.core.parquet import DATA, write_tables
from qkov.core.stage import run_stage


def main(params: TablesParams) -> None:
    factors, corpus = Factors.load(), Corpus.load()
    resume = Resume(DATA / ".unfinished-tables", factors.digest, params, corpus.p.tolist())
    origin = factors.origin(corpus=corpus.params, tables=params)
    write_tables(analyse(factors, corpus, params, resume.blocks), origin)
    resume.clear()


if __name__ == "__main__":
    run_stage(main, tables=TablesParams)
