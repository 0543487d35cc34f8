from qkov.analyses.tokens.params import TokensParams
from qkov.analyses.tokens.work import analyse
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.measures.description import load_description
from qkov.report.explorer.rows import write_shards
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables
from qkov.store.run import Run


@on_device
def main(params: TokensParams) -> None:
    run = Run()
    factors = Factors.load()
    scores = run.table("eigen/heads").merge(run.table("describe/heads"))
    origin = factors.origin(tokens=params)
    write_tables(analyse(factors, Corpus.load(), load_description(), scores, params), origin)
    write_shards(run)  # here, so that a prompt edit only has to copy them


if __name__ == "__main__":
    run_stage(main, tokens=TokensParams)
