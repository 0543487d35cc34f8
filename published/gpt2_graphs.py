"""GPT-2's graphs, against the papers on IOI (arXiv 2211.00593) and greater-than (2305.00586).

The effects and neurons' parts were computed with plain hooks, apart from qkov.
"""

import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import pandas as pd

from published.checks import Experiment, Figure
from published.stages import ROOT
from qkov.api import Circuits, Graph
from qkov.store.run import Run

# In "When George and Simon got to the station, Simon gave coffee to"
GEORGE, FIRST_SIMON, GOT, SECOND_SIMON, LAST = 2, 4, 5, 10, 13
NEGATIVE_NAME_MOVERS = ("L10H7", "L11H10")
IOI_GROUPS = {  # where they stand, what they read, and whether they help
    ("L0H1", "L3H0"): (SECOND_SIMON, FIRST_SIMON, True),
    ("L5H5", "L6H9"): (SECOND_SIMON, GOT, True),
    ("L7H9", "L8H6", "L8H10"): (LAST, SECOND_SIMON, True),
    ("L9H9", "L9H6", "L10H0"): (LAST, GEORGE, True),
    NEGATIVE_NAME_MOVERS: (LAST, GEORGE, False),
}
IOI_SENTENCES = {"L8H6": "feeds the queries of L9H9", "L10H7": r'" George" lowers " George"\.$'}

SPANS = {"war": 32, "reign": 41, "famine": 57, "project": 23, "voyage": 68, "feud": 75}
SPANS |= {"truce": 14, "siege": 49}
YEARS = [f"{year:02}" for year in range(100)]
SPAN = "The {} lasted from the year 17{} to the year 17"
GREATER_THAN = [
    (SPAN.format(noun, year), SPAN.format(noun, "01"), YEARS[year + 1 :], YEARS[: year + 1])
    for noun, year in SPANS.items()
]
LEADS = {"clean": 3.414, "contrast": -1.476}
MLP_EFFECTS = {"MLP0": 0.840, "MLP8": 0.325, "MLP9": 0.483, "MLP10": 0.547, "MLP11": 0.194}
MLP10_NEURONS = {2326: 0.076, 1138: 0.041, 2287: 0.040}  # the strongest, by their direct parts


@cache
def _ioi(project: Path) -> Graph:
    """Half of the usual rows and steps are enough."""
    task = project / "ioi.yaml"
    task.write_text((ROOT / "data/tasks/ioi.yaml").read_text().replace("rows: 144", "rows: 72"))
    return Circuits(project).graph(task, steps=50, miss=0, edges=72)


def _at_64_edges(score: str, run: Run) -> float:
    return float(_ioi(run.data.parent).curve.set_index("edges")[score][64])


def _part_in_words(position: int, source: int, helps: bool) -> list[str]:
    return [f"on {position}", f"reads {source}", "helps" if helps else "opposes"]


def _part(head: str, run: Run) -> list[str]:
    """`helps` is null where a head's two tests differ in sign, as L9H6's do."""
    nodes = _ioi(run.data.parent).nodes.set_index("node")
    if head not in nodes.index:
        return []
    node = nodes.loc[head].to_dict()
    if head in NEGATIVE_NAME_MOVERS:
        helps = node["effect"] >= 0
    else:
        helps = pd.isna(node["helps"]) or node["helps"]
    return _part_in_words(int(node["position"]), int(node["source"]), helps)


def _said(head: str, pattern: str, run: Run) -> list[str]:
    """The pattern if the head's sentence matches it, and otherwise the sentence."""
    sentence = _ioi(run.data.parent).nodes.set_index("node")["sentence"].get(head, "")
    return [pattern if re.search(pattern, sentence) else sentence]


def _ioi_figures() -> Iterator[Figure]:
    yield Figure("IOI: kept by 64 edges", 1, partial(_at_64_edges, "kept"), 0.2)
    yield Figure("IOI: miss of 64 edges", 0, partial(_at_64_edges, "miss"), 0.3)
    for heads, part in IOI_GROUPS.items():
        for head in heads:
            yield Figure(f"IOI: {head}'s part", _part_in_words(*part), partial(_part, head))
    for head, pattern in IOI_SENTENCES.items():
        yield Figure(f"IOI: {head}'s sentence", [pattern], partial(_said, head, pattern))


@cache
def _greater_than(project: Path) -> Graph:
    return Circuits(project).graph(GREATER_THAN, edges=48)


def _lead(text: str, run: Run) -> float:
    return float(Circuits(run.data.parent).patch(GREATER_THAN, "output", budget=1).attrs[text])


def _effect(mlp: str, run: Run) -> float:
    effects = _greater_than(run.data.parent).nodes.set_index("node")["effect"]
    return float(effects.get(mlp, "nan"))


def _mlp10(column: str, run: Run) -> "pd.Series[float]":
    return _greater_than(run.data.parent).neurons.query("layer == 10").set_index("neuron")[column]


def _of_neuron(column: str, neuron: int, run: Run) -> float:
    return float(_mlp10(column, run).get(neuron, "nan"))


def _strongest_neurons(run: Run) -> list[str]:
    return sorted(map(str, _mlp10("direct", run).nlargest(len(MLP10_NEURONS)).index))


def _greater_than_figures() -> Iterator[Figure]:
    for text, lead in LEADS.items():
        yield Figure(f"greater-than: {text} lead", lead, partial(_lead, text), 2e-3)
    for mlp, effect in MLP_EFFECTS.items():
        yield Figure(f"greater-than: {mlp}'s effect", effect, partial(_effect, mlp), 2e-3)
    yield Figure(
        "greater-than: MLP10's strongest", sorted(map(str, MLP10_NEURONS)), _strongest_neurons
    )
    for neuron, direct in MLP10_NEURONS.items():
        measure = partial(_of_neuron, "direct", neuron)
        yield Figure(f"greater-than: MLP10N{neuron}'s part", direct, measure, 1e-3)
    rank = partial(_of_neuron, "answer_rank", 2326)
    yield Figure("greater-than: answer in its top 500", 250, rank, 249)


GRAPHS = Experiment(model="gpt2", stages=[], figures=[*_ioi_figures(), *_greater_than_figures()])
