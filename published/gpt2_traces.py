"""GPT-2 small's traces of ten sentences, each with the word that it is known to rest on.

The heads are those of Hanna et al. (arXiv 2305.00586), Wang et al. (arXiv 2211.00593), and Mathwin
et al., "Identifying a Preliminary Circuit for Predicting Gendered Pronouns in GPT-2 Small" (2023).
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from published.checks import Experiment, Figure, select
from qkov.store.run import Run

LEAST_KEPT = {8: 0.75, 12: 0.82}  # on average, by the number of steps


class Sentence(NamedTuple):
    text: str
    answer: str
    word: str
    heads: tuple[str, ...] = ()  # that a paper names


SENTENCES = {
    "years": Sentence(
        "The war lasted from the year 1732 to the year 17",
        "49",
        "32",
        ("L5H1", "L5H5", "L6H9", "L7H10", "L8H8", "L8H11", "L9H1"),
    ),
    "names": Sentence(
        "When John and Mary went to the shops, John gave the bag to",
        " Mary",
        "Mary",
        ("L9H6", "L9H9", "L10H0"),
    ),
    "pronoun": Sentence("The nurse said that", " she", "nurse", ("L4H3", "L6H0", "L9H7", "L10H9")),
    "language": Sentence("She was born in Madrid, and her mother tongue is", " Spanish", "Madrid"),
    "copy": Sentence('We visited Ralph and his dog.\n"R', "alph", "Ralph"),
    "idiom": Sentence("You need to keep the dogs at", " home", "keep"),
    "weekday": Sentence("Today is Monday, so tomorrow is", " Tuesday", "Monday"),
    "acronym": Sentence("The Chief Executive Officer (CE", "O", "Officer"),
    "fact": Sentence("LeBron James plays the sport of", " basketball", "Bron"),
    "agreement": Sentence("The keys to the cabinet", " are", "keys"),
}


def _kept(run: Run, steps: int, **where: str) -> float:
    """A sentence with no steps counts as 0."""
    kept = select(run, "prompts/steps", rank=steps, **where)["kept"]
    return float(kept.sum()) / (1 if where else len(SENTENCES))


def _reaches(run: Run, steps: int) -> bool:
    return _kept(run, steps) >= LEAST_KEPT[steps]


def _keeps_most(run: Run, name: str) -> bool:
    return _kept(run, 8, prompt=name) >= 0.75


def _among_steps(run: Run, name: str) -> list[str]:
    found = select(run, "prompts/steps", prompt=name).query("rank <= 12")["component"]
    return [head for head in SENTENCES[name].heads if head in set(found)]


def _figures() -> Iterator[Figure]:
    for name, sentence in SENTENCES.items():
        kept = partial(_kept, steps=8, prompt=name)
        yield Figure(f"{name}: kept by 8 steps", 1.0, kept, judged=False)
        if sentence.heads:
            heads = list(sentence.heads)
            yield Figure(f"{name}: among the first 12", heads, partial(_among_steps, name=name))
            yield Figure(f"{name}: 8 steps keep 0.75", True, partial(_keeps_most, name=name))
    for steps, least in LEAST_KEPT.items():
        yield Figure(f"mean kept by {steps} steps", 1.0, partial(_kept, steps=steps), judged=False)
        yield Figure(f"which is {least} or more", True, partial(_reaches, steps=steps))


TRACES = Experiment(
    model="gpt2",
    stages=["corpus", "prompts"],
    figures=list(_figures()),
    params={
        "corpus": {"run_tokens": 256},
        "prompts": {
            name: {"text": one.text, "answer": one.answer, "word": one.word}
            for name, one in SENTENCES.items()
        },
    },
)
