"""qkov explain"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qkov.commands.chosen_model import ModelOption, open_model
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_text


def _changes(flags: list[str]) -> dict[str, float | str]:
    from qkov.notebook.arguments import change_from_text

    changes = {}
    for flag in ",".join(flags).split(",") if flags else []:
        part, has_value, how = flag.partition("=")
        if not has_value:
            raise QkovError(f"--change is {flag!r}. Write it as L9H9=0, MLP10=mean or L5H5=2.")
        changes[part.strip()] = change_from_text(how)
    return changes


def explain(
    text: Annotated[str, Argument(help="The text whose next token is explained.")],
    model: ModelOption = None,
    answer: Annotated[
        str | None, Option(help='The token to explain, such as " she". By default the likeliest.')
    ] = None,
    versus: Annotated[str | None, Option(help="Explain the answer's lead over this one.")] = None,
    change: Annotated[
        list[str] | None,
        Option(help="L9H9=0, MLP10=mean, MLP10N2326=2 or L5H5=described. Repeat it for more."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print every part, for scripts.")] = False,
    html: Annotated[Path | None, Option(help="Also write a page, as one file.")] = None,
) -> None:
    """What a model predicts after any text, what pushes that, and what it depends on."""
    if not text:
        raise QkovError("The text is empty. Give some, in quotes.")
    changes = _changes(change or [])
    explanation = open_model(model).explain(text, answer, versus, changes)
    print(explanation.to_json() if as_json else explanation)
    if html:
        write_text(html, explanation.to_html())
