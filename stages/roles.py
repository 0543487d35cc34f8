from qkov.analyses.roles.params import RolesParams
from qkov.analyses.roles.work import INPUTS, analyse
from qkov.circuits.architecture import Architecture
from qkov.runtime.stage import run_stage
from qkov.store.parquet import DATA, read_table, write_tables


def main(params: RolesParams) -> None:
    evidence = {name: read_table(DATA / f"{name}.parquet") for name in INPUTS}
    upstream = {}  # the sections of params.yaml that the evidence was made with
    for table in evidence.values():
        upstream.update(table.attrs["params"])
    write_tables(analyse(evidence, params), Architecture.load().origin(**upstream, roles=params))


if __name__ == "__main__":
    run_stage(main, roles=RolesParams)
