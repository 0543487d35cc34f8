"""What was read, how far its tables are exact, and what a large model was spared."""

from collections import Counter

from qkov.params.scaling import GPT2_WEIGHTS, SCALED, amount
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run

MADE_WITH = {  # a table of each stage that scales its work. The neurons' section speaks for itself
    "corpus": "corpus_stats/heads",
    "describe": "describe/heads",
    "patching": "patching/summary",
    "graph": "graph/summary",
    "bugs": "bugs/found",
    "induction": "induction/heads",
    "paths": "paths/trust",
}
NOTICEABLE = 0.9  # of GPT-2's amount


def _left_out(run: Run) -> list[Values]:
    """The work that `auto` made noticeably less of, because the model is large."""
    rows: list[Values] = []
    for key, scaled in SCALED.items():
        section, name = key.split(".")
        if section not in MADE_WITH or run.table(MADE_WITH[section]).empty:
            continue
        setting = run.about(MADE_WITH[section])["params"][section].get(name)
        here = run.arch.resolve_auto(key, "auto")
        usual = amount(key, "auto", GPT2_WEIGHTS)
        if setting == "auto" and here < NOTICEABLE * usual:
            rows.append({"key": key, "what": scaled.what, "here": here, "usual": usual})
    return rows


def model(run: Run, _: Gallery) -> Values:
    return {
        "factors": run.factors,
        "embeddings": Counter(run.factors["layer_embedding"]),
        "corpus": run.about("corpus_stats/heads")["corpus"],
        "sources": run.about("tables/skip_trigrams")["sources"],
        "left_out": _left_out(run),
    }
