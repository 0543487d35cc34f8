from qkov.analyses.paths.params import PathsParams
from qkov.analyses.paths.work import analyse
from qkov.circuits.factors import Factors
from qkov.measures.corpus import CORPUS_STATS, Corpus
from qkov.models.run.model import Model
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import read_table, write_tables


@on_device
def main(params: PathsParams) -> None:
    factors = Factors.load()
    corpus = Corpus.load()
    trust_sums = read_table(CORPUS_STATS / "trust_sums.parquet")
    origin = factors.origin(corpus=corpus.params, paths=params)
    write_tables(analyse(Model.sharing(factors), corpus, trust_sums, params), origin)


if __name__ == "__main__":
    run_stage(main, paths=PathsParams)
