"""qkov explain"""

import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from qkov.commands.chosen_model import ModelOption, RevisionOption, open_model
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_text

if TYPE_CHECKING:
    from qkov.api import Circuits, Explanation
    from qkov.api.change import Change
    from qkov.api.on_text import TextOrIds

REPLY_TOKENS = 40
LONG_OPTION = re.compile(r"--\w[\w-]*")


class TextCommand(TyperCommand):
    """A command whose argument is any text, which the parser may mistake for an option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)  # the parser uses them up
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # typer does not export the class for "No such option"
            option = getattr(error, "option_name", None)
            if option is None or LONG_OPTION.fullmatch(option):
                raise
            text = next(arg for arg in given if arg.startswith(option))
            raise QkovError(
                f"{text!r:.60} is no option. A text that begins with a dash goes last, after --, "
                f"as in: qkov explain -- {shlex.quote(text)}"
            ) from None


def _standard_input() -> str:
    """Less the line break that ends it. Reading stops once it is too long for any model."""
    from qkov.circuits.vocabulary import MOST_PROMPT_CHARACTERS

    most_bytes = 5 * MOST_PROMPT_CHARACTERS  # a character has up to 4
    text = sys.stdin.buffer.read(most_bytes).decode("utf-8-sig", errors="surrogateescape")
    return text.replace("\r\n", "\n").removesuffix("\n")


def _changes(flags: list[str]) -> "Change":
    from qkov.api.change import by_address, change_from_text

    changes = []
    for flag in ",".join(flags).split(",") if flags else []:
        part, has_value, how = flag.partition("=")
        if not has_value:
            raise QkovError(
                f"--change is {flag!r}. Write it as L9H9=0, L5H5@-1=2 or 'MLP7N3050=Set(5)'."
            )
        changes.append((part.strip(), change_from_text(how)))
    return by_address(changes)


def _messages(system: str | None, question: str, reply: str | None) -> list[dict[str, str]]:
    said = {"system": system, "user": question, "assistant": reply}
    return [{"role": role, "content": content} for role, content in said.items() if content]


def _whole_reply(circuits: "Circuits", chat: "TextOrIds", changes: "Change") -> str:
    from qkov.circuits.vocabulary import MOST_PROMPT_TOKENS
    from qkov.report.tokens import visible

    room = min(circuits._arch.context, MOST_PROMPT_TOKENS) - len(circuits.tokens(chat))
    reply = circuits.generate(chat, min(REPLY_TOKENS, room + 1), changes)
    return (
        f"It replies: {visible(reply, spaces=False)}\n"
        "To explain a later token, give the words before it as --reply."
    )


def explain(
    text: Annotated[
        list[str],
        Argument(
            help="The text whose next token is explained, or several. - reads standard input."
        ),
    ],
    model: ModelOption = None,
    revision: RevisionOption = None,
    chat: Annotated[
        bool, Option("--chat", help="Give the text to a chat model, as the user's message.")
    ] = False,
    reply: Annotated[
        str | None, Option(help="With --chat: the start of the reply. Its next token is explained.")
    ] = None,
    system: Annotated[str | None, Option(help="With --chat: a system message.")] = None,
    answer: Annotated[
        list[str] | None,
        Option(help='A token such as " she"; by default the likeliest. Repeat it for a set.'),
    ] = None,
    versus: Annotated[
        list[str] | None, Option(help="Explain the answer's lead over this one, or these.")
    ] = None,
    word: Annotated[
        str | None, Option(help="The word to trace, or @3 or @3:5. By default the strongest.")
    ] = None,
    contrast: Annotated[
        list[str] | None, Option(help="Your own replacement for that word. Repeat it for more.")
    ] = None,
    trace: Annotated[bool, Option(help="Whether to trace the words, which takes longest.")] = True,
    change: Annotated[
        list[str] | None,
        Option(
            help="L9H9=0, MLP10=mean, L5H5=described, L7H4@-1=2, resid6@2:4=0 or "
            "'MLP7N3050=Set(5)'. Repeat it for more."
        ),
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print every part, with a line for each text.")
    ] = False,
    html: Annotated[Path | None, Option(help="Also write their pages, as one file.")] = None,
    title: Annotated[str, Option(help="That file's title.")] = "",
) -> None:
    """What a model predicts after any text, which words that rests on, and which parts."""
    if html and html.is_dir():
        raise QkovError(f"--html: {html} is a folder. Name a file, such as {html / 'page.html'}.")
    if title and not html:
        raise QkovError("--title is that of an HTML file. Add --html.")
    if len(text) > 1 and not (html or as_json):
        raise QkovError(
            f"There are {len(text)} texts. Put one in quotes. Several go with --html or --json."
        )
    texts = [_standard_input() if one == "-" else one for one in text]
    if not all(texts):
        raise QkovError("The text is empty. Give some, in quotes.")
    if (reply or system) and not chat:
        raise QkovError("--reply and --system are parts of a chat. Add --chat.")
    changes = _changes(change or [])
    answers, rivals = (some[0] if some and len(some) == 1 else some for some in (answer, versus))
    circuits = open_model(model, revision)
    explanations: list[Explanation] = []
    for one in texts:
        asked = _messages(system, one, reply) if chat else one
        explanation = circuits.explain(
            asked, answers, rivals, changes, trace=trace, word=word, contrast=contrast
        )
        if explanations and not as_json:
            print()
        print(explanation.to_json() if as_json else explanation, flush=True)
        if chat and not reply and not as_json:
            print(f"\n{_whole_reply(circuits, asked, changes)}")
        explanations.append(explanation)
    if html:
        from qkov.api import handout

        write_text(html, handout(explanations, title))
