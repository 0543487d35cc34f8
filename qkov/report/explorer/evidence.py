"""What the running model showed of each head, and of each task and relation."""

from collections import defaultdict
from typing import Any

import pandas as pd

from qkov.measures.thresholds import SUPPRESSES
from qkov.report.explorer.shards import token_rows
from qkov.report.explorer.values import by_head, plain, rounded
from qkov.report.sections.tasks import can_do, task_circuit
from qkov.report.tokens import visible
from qkov.store.run import Run, head_names, records

LINKS_EACH, LEAST_SHARE, LOWERED, EXAMPLES, HEADS_EACH = 4, 0.02, 200, 6, 10


def _passages(rows: Any) -> list[dict[str, Any]]:
    masks = [rows["rank"] == rank for rank in sorted({*rows["rank"]})] if rows else []
    return [
        {"tokens": rows["token_id"][mask].tolist()}
        | {column: rounded(rows[column][mask], 3) for column in ("attention", "described")}
        for mask in masks
    ]


def _links(run: Run) -> dict[tuple[str, str], list[list[Any]]]:
    """By head and direction: the kind, the other head and the share."""
    links = run.table("describe/links").query(f"share >= {LEAST_SHARE}")
    links = links.assign(earlier=head_names(links, "from_"), later=head_names(links, "to_"))
    found: dict[tuple[str, str], list[list[Any]]] = defaultdict(list)
    for x in records(links.sort_values("share", ascending=False, kind="stable")):
        for key, other in (((x.later, "fed_by"), x.earlier), ((x.earlier, "feeds"), x.later)):
            if sum(kind == x.kind for kind, *_ in found[key]) < LINKS_EACH:
                found[key].append([x.kind, other, round(x.share, 3)])
    return found


def _lowered(run: Run) -> dict[tuple[int, int], list[list[Any]]]:
    """The commonest sources of each head that suppresses."""
    heads = run.table("roles/heads").query(f"copy_score <= {SUPPRESSES}")[["layer", "head"]]
    p = run.table("corpus_stats/frequencies")["p"]
    common, columns = (
        p.nlargest(10 * LOWERED).index.tolist(),
        ["layer", "head", "source_id", "rank", "token_id", "score"],
    )
    sides = (run.rows(f"tokens/{x}", columns, source_id=common).merge(heads) for x in ("qk", "ov"))
    found = defaultdict(list)
    for layer, head, *row in sorted(token_rows(*sides), key=lambda row: -p[row[2]]):
        found[layer, head].append(row)
    return {head: rows[:LOWERED] for head, rows in found.items()}


def head_evidence(run: Run) -> dict[str, dict[str, Any]]:
    passages, links, lowered = by_head(run, "describe/passages"), _links(run), _lowered(run)
    examples = defaultdict(list)
    for x in records(run.table("describe/examples").groupby("name").head(EXAMPLES)):
        examples[x.name].append(
            [x.source_id, x.dest_id, x.out_id, round(x.gain, 2), visible(x.text, False)]
        )
    return {
        str(head): {
            "passages": _passages(passages.get(str(head))),
            "at_work": examples[str(head)],
            "lowered": lowered.get(head, []),
            **{way: links[str(head), way] for way in ("fed_by", "feeds")},
        }
        for head in run.arch.heads()
    }


def _shown(rows: pd.DataFrame, *texts: str) -> list[dict[str, Any]]:
    return [row | {x: visible(row[x] or "", False) for x in texts} for row in plain(rows)]


def task_pages(run: Run) -> list[dict[str, Any]]:
    summary, heads, problems = (
        run.table(f"patching/{x}") for x in ("summary", "heads", "problems")
    )
    pages = _shown(summary, "example_text", "example_contrast")
    for page, task in zip(pages, records(summary), strict=True):
        page["problems"] = _shown(
            problems[problems["task"] == task.task].head(20), "place", "problem"
        )
        page["can_do"] = can_do(task)
        if page["can_do"]:
            members, edges = task_circuit(run, task.task)
            page["heads"] = plain(members[["name", "effect", "error", "direct", "exact", "token"]])
            strongest = edges.sort_values("effect", key=abs, ascending=False, kind="stable")
            page["edges"] = plain(strongest[["writer", "reader", "kind", "effect"]])
            page["sites"] = {
                site: {"effect": rounded(rows["effect"], 3), "exact": rows["exact"].tolist()}
                for site, rows in heads[heads["task"] == task.task].groupby("site", sort=False)
            }
    return pages


def relation_pages(run: Run) -> list[dict[str, Any]]:
    heads = run.table("relations/heads")
    return [
        {
            "relation": name,
            "pairs": plain(pairs),
            "heads": plain(heads[heads["relation"] == name].head(HEADS_EACH)),
        }
        for name, pairs in run.table("relations/pairs").groupby("relation")
    ]
