"""qkov compare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def compare(
    a: Annotated[str, Argument(help="An experiment's name, a git revision, or workspace.")],
    b: Annotated[str, Argument(help="The run to compare it with.")] = "workspace",
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write markdown here, and figures beside it.")
    ] = None,
    figures: Annotated[bool, Option(help="Draw figures for the markdown.")] = True,
    allow_missing: Annotated[
        bool,
        Option("--allow-missing", help="If tables are missing, compare parameters and metrics."),
    ] = False,
    fetch: Annotated[
        bool, Option("--fetch", help="Get missing tables from DVC's remote, if there is one.")
    ] = False,
    top: Annotated[int, Option(min=0, help="Most lines in a ranked list; 0 for all.")] = 10,
) -> None:
    """Show the parameters that differ between two runs, and what that changed."""
    from qkov.commands.comparing.comparison import compare_runs
    from qkov.commands.comparing.document import check_target, write_comparison
    from qkov.commands.comparing.project import open_project
    from qkov.commands.comparing.terminal import print_comparison

    with open_project(fetch) as project:
        if markdown:
            check_target(markdown, project.root)
        comparison = compare_runs(project.snapshot(a), project.snapshot(b), allow_missing)
    if markdown:
        write_comparison(comparison, markdown, top, figures)
        print(f"Wrote {markdown}.")
    else:
        print_comparison(comparison, top)
