"""Traces and pushes on the user's prompts, and the bugs that a factored table must have."""

import pandas as pd

from qkov.measures.traces import Verdict
from qkov.report.figures.graph import trace_graph
from qkov.report.figures.prompts import pushes
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first, strongest_first
from qkov.report.reliability import with_trust
from qkov.report.trace.sentence import sentence
from qkov.report.trace.tables import TraceTables, stored_traces
from qkov.store.run import Run, records

HEADS_SHOWN = 8
WORDS_SHOWN = 3
OTHER_COMPONENTS = {"direct": "direct path", "mlp": "all MLPs", "bias": "biases"}

HELPERS = 3  # components named as being in favour of the right answer


def _pushes_figure(run: Run, gallery: Gallery, prompt: str) -> str:
    attribution = run.table("prompts/attribution")
    attribution = attribution[attribution["prompt"] == prompt]
    is_head = attribution["component"] == "head"
    heads = attribution[is_head].astype({"position": int})

    by_head = heads.groupby("name")["push"].sum()
    strongest = by_head[by_head.abs().nlargest(HEADS_SHOWN).index].sort_values(ascending=False)
    bars = dict(strongest.items())
    if len(by_head) > len(strongest):
        bars["other heads"] = by_head.drop(strongest.index).sum()
    for component, push in attribution[~is_head].groupby("component")["push"].sum().items():
        bars[OTHER_COMPONENTS[str(component)]] = push
    totals = pd.DataFrame(bars.items(), columns=["name", "push"])

    by_source = heads.pivot(index="name", columns="position", values="push").loc[strongest.index]
    tokens = run.table("prompts/tokens")
    text = tokens.loc[(tokens["prompt"] == prompt) & (tokens["part"] == "text"), "token"].tolist()
    return gallery.add(f"prompt_{slug(prompt)}", pushes, totals, by_source, text)


def _traced(trace: TraceTables, gallery: Gallery, prompt: str) -> Values:
    words = strongest_first(trace.words[trace.words["exact"]], "drop").head(WORDS_SHOWN)
    return {
        "sentence": sentence(trace),
        "words": records(words.sort_values("start")),
        "figure": gallery.add(f"trace_{slug(prompt)}", trace_graph, *trace),
    }


def worked(run: Run, gallery: Gallery) -> Values:
    """A prompt with a trace, whose probability owes most to a skip-trigram that the tables show."""
    traces = stored_traces(run.table)
    carried = [name for name, one in traces.items() if one.summary.verdict == Verdict.CARRIED]
    steps = with_trust(run, run.table("prompts/skip_trigram"))
    steps = steps.assign(
        is_carried=steps["prompt"].isin(carried),
        owed=steps["probability"] - steps["probability_without"],
        in_tables=steps["qk"] > steps["qk_others"],
    )
    helpful = steps[steps["owed"] > 0]
    if helpful.empty:
        return {"step": None}
    best_last = helpful.sort_values(["is_carried", "in_tables", "owed"], kind="stable")
    step = records(best_last)[-1]
    summary = run.table("prompts/summary")
    (prompt,) = records(summary[summary["prompt"] == step.prompt])
    return {
        "step": step,
        "prompt": prompt,
        "trace": _traced(traces[step.prompt], gallery, step.prompt) if step.is_carried else None,
        "figure": _pushes_figure(run, gallery, step.prompt),
    }


def _carried_word(trace: TraceTables) -> Values:
    """The traced word, if its drop is large enough, and the first heads that carry it."""
    summary = trace.summary
    is_traced = summary.verdict in (Verdict.CARRIED, Verdict.NO_FEW_HEADS)
    heads = trace.steps.loc[trace.steps["in_trace"], "component"].unique().tolist()
    return {"word": summary.word if is_traced else None, "heads": heads, "kept": summary.kept}


def prompts(run: Run, _: Gallery) -> Values:
    summary = run.table("prompts/summary")
    answer_tokens = run.table("prompts/tokens").query("part == 'answer'")
    probabilities = summary.set_index("prompt")["probability"].to_dict()
    return {
        "prompts": records(summary),
        "traces": {name: _carried_word(one) for name, one in stored_traces(run.table).items()},
        "several_tokens": (answer_tokens["position"] > 0).any(),
        "metrics": {"p": probabilities} if probabilities else {},
    }


def _outcome(run: Run, answers: pd.DataFrame) -> tuple[object, object, list[object]]:
    """One text's right and wrong answers, and the components most in favour of the right one."""
    right, wrong = records(highest_first(answers, "is_right"))
    pushes = run.table("bugs/repairs")
    pushes = pushes[(pushes["case"] == right.case) & (pushes["phrase"] == right.phrase)]
    helpers = pushes[pushes["push"] > 0].nlargest(HELPERS, "push")
    return right, wrong, records(helpers)


def _push_ratio(answers: pd.DataFrame) -> float | None:
    """After one text, the push on the second answer over that on the first."""
    first, second = records(answers)
    return second.push / first.push if first.push else None


def _case(run: Run, rows: pd.DataFrame) -> Values:
    """`rows` has both answers after the first text, and then both after the second."""
    texts = [answers for _, answers in rows.groupby("phrase")]
    first, second = records(texts[0])
    table_raises_both = min(first.ov, second.ov) > first.ov_median
    return {
        "rows": records(rows),
        "ratios": [_push_ratio(answers) for answers in texts],
        "raises_both": table_raises_both and (rows["push"] > 0).all(),
        "outcomes": [_outcome(run, answers) for answers in texts],
    }


def _worst_mistakes(crossings: pd.DataFrame) -> pd.DataFrame:
    """One for each bug. Those that reach the model's output come first."""
    mistakes = crossings[crossings["is_mistake"]]
    worst_last = mistakes.sort_values(["rank", "reaches_output", "wrong_probability"])
    return highest_first(worst_last.groupby("rank").tail(1), "reaches_output")


def bugs(run: Run, _: Gallery) -> Values:
    named = with_trust(run, run.table("bugs/named"))
    crossings = with_trust(run, run.table("bugs/found"))
    worst = _worst_mistakes(crossings)
    reached = worst["reaches_output"].sum()
    return {
        "cases": [_case(run, rows) for _, rows in named.groupby("case")],
        "mistakes": records(worst),
        "plausible": {rank: records(pairs) for rank, pairs in crossings.groupby("rank")},
        "reached": reached,
        "metrics": {"bugs_in_output": reached},
    }
