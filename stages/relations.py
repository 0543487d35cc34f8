from qkov.analyses.relations.params import KEY, RelationsParams
from qkov.analyses.relations.work import analyse
from qkov.core.digest import unchanged
from qkov.core.factors import Factors
from qkov.core.parquet import write_tables
from qkov.core.stage import run_stage


def main(params: RelationsParams) -> None:
    with unchanged(params.files, KEY) as inputs:
        factors = Factors.load(numpy=True)
        origin = factors.origin(relations=params) | inputs
        write_tables(analyse(factors, params.relations(), params), origin)


if __name__ == "__main__":
    run_stage(main, relations=RelationsParams)
