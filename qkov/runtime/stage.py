"""What every stage does first and last."""

from collections.abc import Callable

from pydantic import BaseModel

from qkov.params.reading import parse_section, read_yaml
from qkov.runtime.errors import QkovError, plain_errors
from qkov.runtime.memory import reuse_freed_memory


def run_stage(main: Callable[..., None], **sections: type[BaseModel]) -> None:
    """Run `main` on these sections of params.yaml, and fail if one of them changes meanwhile.

    DVC records parameters after a stage ends, so it would otherwise cache the old result under
    the new values, for good.
    """

    def read() -> dict[str, BaseModel]:
        document = read_yaml()
        return {name: parse_section(document, name, schema) for name, schema in sections.items()}

    reuse_freed_memory()
    with plain_errors():
        before = read()
        main(*before.values())
        for name, after in read().items():
            if after != before[name]:
                raise QkovError(
                    f"params.yaml: {name} changed while its stage ran, so the result was not "
                    "kept. Run `dvc repro` again."
                )
