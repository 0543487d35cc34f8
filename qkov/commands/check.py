"""qkov check"""

from typing import Annotated

from typer import Option

from qkov.runtime.errors import QkovError


def check(
    in_git: Annotated[
        bool, Option("--in-git", help="Only test that git tracks every input file, for CI.")
    ] = False,
) -> None:
    """List every mistake in params.yaml, and give the run's rough memory and disk."""
    from qkov.commands.workspace.check import check_project, inputs_outside_git

    if in_git:
        if files := inputs_outside_git():
            raise QkovError(
                f"Git does not have {files[0]}. Keep the explorer and DVC's cache as private as it."
            )
        print("Git has every input.")
        return
    findings = check_project()
    if findings.mistakes:
        raise QkovError("\n".join(findings.mistakes + findings.notes))
    print("\n".join(["params.yaml is valid.", *findings.notes]))
