"""What every stage does first and last."""

from collections.abc import Callable

from qkov.core.errors import QkovError, plain_errors
from qkov.core.params import S, parse_section, read_yaml


def run_stage(section: str, schema: type[S], main: Callable[[S], None]) -> None:
    """Run `main` on one section of params.yaml, and fail if that section changes meanwhile.

    DVC records parameters after a stage ends, so it would otherwise cache the old result under
    the new values, for good.
    """
    with plain_errors():
        params = parse_section(read_yaml(), section, schema)
        main(params)
        if parse_section(read_yaml(), section, schema) != params:
            raise QkovError(
                f"params.yaml: {section} changed while its stage ran, so the result was not "
                "kept. Run `dvc repro` again."
            )
