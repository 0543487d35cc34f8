"""attn-only-1l, from "Circuits, explained", part 4 (ishwar6/ishwar-books on GitHub)."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from published.checks import Experiment, Figure, cell, select, top_tokens, within_1_percent
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.models.run.model import Model
from qkov.store.run import Run


class HeadFigures(NamedTuple):
    copy_score: float
    trace: float
    diagonal_positive: float
    top1_self: float
    topk_self: float
    positive_real: int  # this and the next two count eigenvalues
    real_and_positive: int
    not_real: int
    push: float  # on "alph"


# Of the figures that are columns of eigen/heads, as the article rounds them.
LAST_DIGITS = {
    "copy_score": 1e-3,
    "trace": 1,
    "diagonal_positive": 0.01,
    "top1_self": 0.01,
    "topk_self": 0.01,
}
HEADS = [
    HeadFigures(0.998, 353_117, 0.99, 0.37, 0.51, 64, 26, 38, 8.18),
    HeadFigures(-0.418, -26_596, 0.37, 0.00, 0.00, 21, 3, 54, 1.60),
    HeadFigures(0.707, 93_844, 0.91, 0.00, 0.01, 42, 14, 46, -0.18),
    HeadFigures(1.000, 358_507, 0.98, 0.34, 0.43, 64, 16, 48, 0.16),
    HeadFigures(0.974, 235_602, 0.96, 0.26, 0.34, 61, 19, 44, 0.27),
    HeadFigures(-0.365, -19_782, 0.38, 0.00, 0.00, 15, 5, 52, 0.60),
    HeadFigures(0.915, 155_782, 0.92, 0.12, 0.21, 61, 13, 46, 1.67),
    HeadFigures(0.970, 121_358, 0.96, 0.00, 0.02, 57, 17, 46, -0.24),
]
RANDOM = {
    ("copy_score", "min"): -0.035,
    ("copy_score", "mean"): -0.002,
    ("copy_score", "max"): 0.070,
    ("positive_real", "min"): 29,
    ("positive_real", "max"): 35,
    ("complex", "min"): 54,
    ("complex", "max"): 60,
}
# A side, a head, a source, and its top tokens.
ROWS = [
    ("qk", "L0H0", " perfect", [" looks", "Exper", " look", " equally", "'),"]),
    ("ov", "L0H0", " perfect", ["sembled", "perfect", " perfect", " perfection", "Perfect"]),
    ("qk", "L0H0", " Ralph", ["R", "Van", " Van", " van", "J"]),
    ("ov", "L0H0", " Ralph", ["alph", " MERCHANTABILITY", " Ralph", " deprec", " deduction"]),
    ("qk", "L0H6", " couldn", [" they", " we", " technicians", " They", " We"]),
    ("ov", "L0H6", " couldn", [" couldn", " hadn", " wasn", " didn", " seemed"]),
    ("qk", "L0H7", " Paris", ["Sche", "Pal", " protector", "()`", " Dou"]),
    ("ov", "L0H7", " Paris", ["Germ", " Frankfurt", " Amsterdam", " Milan", " Lyon"]),
    ("ov", "L0H5", " corresponding", [" to", "rians", " thereto", "ements", "ments"]),
    ("ov", "L0H5", " couldn", ["t", "yon", "pute", "itate", "receive"]),
    ("ov", "L0H1", " couldn", [" thereof", " resist", " guessed", " blame", "って"]),
    (
        "ov",
        "L0H2",
        " keep",
        [" forefront", " bay", "\n" + " " * 19, " foreseeable", " toes", " slipping"],
    ),
    ("qk", "L0H2", " keep", [" looking", " going", " coming", " searching", " trying", " happy"]),
]
# The answer's probability after the text, and after the contrast.
PROMPTS = {"ralph": (0.8278, 0.0203), "visit": (0.7899, 0.0154), "perfect": (0.0492, 0.0030)}
# By head: its attention 0, 1 and 2 tokens back.
POSITIONS = {
    1: (0.913, 0.087, 0),
    2: (0.557, 0.334, 0.071),
    5: (0.936, 0.064, 0),
    7: (0.88, 0.119, 0.001),
}
KEEP_IN = "You need to keep this in"
KEEP_AT = "You need to keep the dogs at"
KEEP_ENTRIES = {
    "ov": {" mind": 3.64, " bay": 8.89, " toes": 6.55, " wraps": 2.71, " forefront": 9.41},
    "qk": {" in": 1.78, " at": 2.77, " on": 1.74, " under": 1.51, " going": 3.58},
}
# By phrase and output: attention on " keep", the push through it, the whole head's, probability.
KEEP_RUNS = {
    (1, " mind"): (0.27, 1.78, 3.17, 0.6416),
    (1, " bay"): (0.27, 5.28, 4.76, 0.000014),
    (2, " mind"): (0.38, 2.43, 2.49, 0.0),
    (2, " bay"): (0.38, 7.19, 7.49, 0.318783),
}


def _sizes() -> Iterator[Figure]:
    yield Figure("vocabulary", 48_262, lambda run: run.arch.vocab)
    yield Figure("weights", 51.0e6, lambda run: run.factors["sizes"]["weights"], 0.05e6)
    yield Figure("one circuit", 2.33e9, lambda run: run.factors["sizes"]["one_circuit"], 0.005e9)
    yield Figure("all circuits", 37.3e9, lambda run: run.factors["sizes"]["all_circuits"], 0.05e9)


def _count(head: int, condition: str, run: Run) -> int:
    return len(select(run, "eigen/eigenvalues", head=head).query(condition))


def _random(measure: str, summary: str, run: Run) -> float:
    rows = run.table("eigen/random")
    rows = rows.assign(positive_real=rows["real"] > 0, complex=rows["imag"] != 0)
    heads = rows.groupby("sample")[measure].agg("first" if measure == "copy_score" else "sum")
    value: float = heads.agg(summary)
    return value


def _heads() -> Iterator[Figure]:
    for head, figures in enumerate(HEADS):
        name = f"L0H{head}"
        measured = partial(cell, "eigen/heads", head=head)
        for column, last_digit in LAST_DIGITS.items():
            expected = getattr(figures, column)
            yield within_1_percent(f"{name} {column}", expected, measured(column), last_digit)
        yield within_1_percent(f"{name} diagonal_sum", figures.trace, measured("diagonal_sum"), 1)
        yield Figure(f"{name} positive_real", figures.positive_real, measured("positive_real"))
        real_and_positive = partial(_count, head, "imag == 0 and real > 0")
        yield Figure(f"{name} real and positive", figures.real_and_positive, real_and_positive)
        yield Figure(f"{name} complex", figures.not_real, partial(_count, head, "imag != 0"))
        push = cell("prompts/attribution", "push", prompt="ralph", head=head)
        yield within_1_percent(f"{name} push on 'alph'", figures.push, push, 0.01)


def _unjudged() -> Iterator[Figure]:
    """Another draw of random heads, and another rounding error: alike in size, but not equal."""
    for (measure, summary), value in RANDOM.items():
        name = f"random heads, {summary} {measure}"
        yield Figure(name, value, partial(_random, measure, summary), judged=False)
    yield Figure(
        "300-token check", 3.8e-13, lambda run: run.about("eigen/heads")["dense_gap"], judged=False
    )


def _prompts() -> Iterator[Figure]:
    for name, pair in PROMPTS.items():
        for column, value in zip(("probability", "contrast_probability"), pair, strict=True):
            yield Figure(
                f"{name} {column}", value, cell("prompts/summary", column, prompt=name), 1e-4
            )
    attention = cell("prompts/attribution", "attention", prompt="ralph", head=0, position=3)
    yield Figure("L0H0 attention on ' Ralph'", 0.59, attention, 0.005)


def _positions() -> Iterator[Figure]:
    profile = partial(cell, "positional/attention", "attention")
    for head, values in POSITIONS.items():
        for back, value in enumerate(values):
            measure = profile(head=head, basis="weights", distance=back)
            yield Figure(f"L0H{head} {back} back, from positions", value, measure, 0.01)
    for back, value in enumerate((0.16, 0.26)):  # the article measures these on its own text
        measure = profile(head=5, basis="text", distance=back)
        yield Figure(f"L0H5 {back} back, on text", value, measure, judged=False)


def _keep_entry(side: str, text: str, run: Run) -> float:
    factors = Factors.load(run.data / "factor")
    source = factors.vocabulary.pieces(" keep")[-1]
    token = factors.vocabulary.pieces(text)[0]
    circuit = factors.qk if side == "qk" else factors.ov
    return float(circuit(Head(0, 2)).block([source], [token]))


def _ratio(phrase: int, run: Run) -> float:
    mind, bay = select(run, "bugs/named", phrase=phrase)["push"]
    return float(bay / mind)


def _guesses(text: str, run: Run) -> list[str]:
    model = Model.load(run.data / "factor")
    final = model(model.vocabulary.start + model.vocabulary.encode(text))
    return [model.vocabulary.labels[token] for token in model.logits(final[-1]).topk(3).indices]


def _keep() -> Iterator[Figure]:
    yield Figure("keep text 1 top 3", [" mind", " the", " your"], partial(_guesses, KEEP_IN))
    yield Figure("keep text 2 top 3", [" bay", " the", " home"], partial(_guesses, KEEP_AT))
    yield Figure(
        "the head chosen for ' keep'", 2, cell("bugs/named", "head", phrase=1, is_right=True)
    )
    for side, median in (("ov", -0.09), ("qk", 0.12)):
        measure = cell("bugs/named", f"{side}_median", phrase=1, is_right=True)
        yield within_1_percent(f"keep {side.upper()} median", median, measure, 0.01)
        for text, value in KEEP_ENTRIES[side].items():
            yield within_1_percent(
                f"keep {side.upper()} {text!r}", value, partial(_keep_entry, side, text), 0.01
            )
    for (phrase, out), values in KEEP_RUNS.items():
        for column, value in zip(
            ("attention", "push", "head_push", "probability"), values, strict=True
        ):
            measure = cell("bugs/named", column, phrase=phrase, answer=out)
            digit = 1e-4 if column == "probability" else 0.01
            yield within_1_percent(f"keep text {phrase} {out!r} {column}", value, measure, digit)
    for phrase in (1, 2):
        yield within_1_percent(
            f"keep text {phrase} bay / mind", 2.96, partial(_ratio, phrase), 0.01
        )
    repair = cell("prompts/attribution", "push", prompt="keep_in_mind", head=7)
    yield within_1_percent("keep text 1 L0H7 push on ' mind'", 4.45, repair, 0.01)
    repair = cell("prompts/attribution", "push", prompt="keep_at_mind", head=7)
    yield within_1_percent("keep text 2 L0H7 push on ' mind'", 2.03, repair, 0.01)


def _prompt(text: str, answer: str, change: tuple[str, str] | None = None) -> dict[str, str | None]:
    contrast = text.replace(*change) if change else None
    return {"text": text, "answer": answer, "contrast": contrast}


RALPH = _prompt('My friend Ralph called me today.\n"R', "alph", ("Ralph", "Bob"))
CASE = {
    "source": " keep",
    "first": {"text": KEEP_IN, "answer": " mind"},
    "second": {"text": KEEP_AT, "answer": " bay"},
}
ONE_LAYER = Experiment(
    model="attn-only-1l",
    stages=["corpus", "examples", "eigen", "positional", "prompts", "bugs"],
    figures=[
        *_sizes(),
        *(top_tokens(*row) for row in ROWS),
        *_prompts(),
        *_positions(),
        *_keep(),
        *_heads(),
        *_unjudged(),
    ],
    params={
        "examples": {"tokens": sorted({source for _, _, source, _ in ROWS})},
        "bugs": {"cases": {"keep": CASE}, "found": 0},
        "prompts": {
            "ralph": RALPH,
            "visit": _prompt('We visited Ralph and his dog.\n"R', "alph", ("Ralph", "Tom")),
            "perfect": _prompt(
                "The perfect gift for her. It looks", " perfect", ("perfect", "nice")
            ),
            "keep_in_mind": _prompt(KEEP_IN, " mind"),
            "keep_at_mind": _prompt(KEEP_AT, " mind"),
        },
    },
)
