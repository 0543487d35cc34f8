"""qkov sweep"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qkov.runtime.errors import QkovError


def sweep(
    key: Annotated[str, Argument(help="A parameter, such as model.name.")],
    values: Annotated[list[str], Argument(help="Its values. Put -- before a negative one.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the table and the report go.")],
    stage: Annotated[
        list[str] | None, Option(help="Run only this stage and those it needs. May be repeated.")
    ] = None,
    share: Annotated[
        bool,
        Option("--share", help="Take finished stages from DVC's remote, and put new ones there."),
    ] = False,
) -> None:
    """Run one DVC experiment for each value, and plot every head's scores over them."""
    from qkov.commands.sweeping.experiments import Sweep
    from qkov.commands.sweeping.results import check_folder, write_results

    plan = Sweep(key, values, stage or [], share)
    check_folder(out, plan.root)
    outcomes = []
    for outcome in plan.run():
        outcomes.append(outcome)
        # After every run, so that an interrupted sweep keeps those that have finished.
        write_results(out, key, plan.values, outcomes)
    print(f"Wrote {out / 'heads.parquet'} and {out / 'report.md'}.")
    failures = [outcome for outcome in outcomes if outcome.problem]
    if failures:
        lines = [f"{key}={failure.value} failed: {failure.problem}" for failure in failures]
        raise QkovError("\n".join(lines))
