from qkov.analyses.relations.params import KEY, RelationsParams
from qkov.analyses.relations.work import analyse
from qkov.circuits.factors import Factors
from qkov.runtime.stage import run_stage
from qkov.store.digest import unchanged
from qkov.store.parquet import write_tables


def main(params: RelationsParams) -> None:
    with unchanged(params.files, KEY) as inputs:
        factors = Factors.load(numpy=True)
        origin = factors.origin(relations=params) | inputs
        write_tables(analyse(factors, params.relations(), params), origin)


if __name__ == "__main__":
    run_stage(main, relations=RelationsParams)
