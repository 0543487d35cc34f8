"""qkov check"""

from qkov.runtime.errors import QkovError


def check() -> None:
    """List every mistake in params.yaml, and give the run's rough memory and disk."""
    from qkov.commands.workspace.check import check_project

    findings = check_project()
    if findings.mistakes:
        raise QkovError("\n".join(findings.mistakes + findings.notes))
    print("\n".join(["params.yaml is valid.", *findings.notes]))
