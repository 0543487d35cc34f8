"""qkov check"""

from qkov.runtime.errors import QkovError


def check() -> None:
    """List every mistake in params.yaml, and estimate the run's time, memory and disk."""
    from qkov.commands.workspace.check import check_project

    found = check_project()
    if found.mistakes:
        raise QkovError("\n".join(found.mistakes + found.notes))
    print("\n".join(["params.yaml is valid.", *found.notes]))
