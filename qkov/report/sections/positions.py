"""Heads that choose by distance."""

import pandas as pd

from qkov.core.run import Run, records
from qkov.report.figures.positions import by_distance
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, counted, listing, table
from qkov.report.sections.skip_trigrams import TRUST, trust_cells
from qkov.report.tokens import code, codes

BASIS = {
    "learned": "is given position embeddings and no tokens",
    "rotary": "is given the corpus's mean token at every position, since this model has no "
    "position embeddings, only rotations",
    "shortformer": "is given only the positions that this model adds to its queries and keys",
}


def _writes(run: Run, heads: pd.DataFrame) -> str:
    writes, rows = run.table("positional/writes"), []
    for head in records(heads.head(4)):
        own = writes[writes["name"] == head.name]
        for source in records(own[own["rank"] == 1].nlargest(2, "score")):
            outputs = codes(own.loc[own["source_id"] == source.source_id, "token"])
            rows.append([head.name, code(source.source), outputs, *trust_cells(run, head.name)])
    return table(["Head", "Reads", "Raises", *TRUST], rows)


def positions(run: Run, gallery: Gallery) -> Section:
    heads = run.table("positional/heads").sort_values("near_text", ascending=False, kind="stable")
    positional = heads[heads["is_positional"]]
    names = pd.concat([positional, heads]).drop_duplicates("name")["name"].head(16).tolist()
    attention = run.table("positional/attention")
    attention = attention[attention["name"].isin(names) & (attention["distance"] < 10)]
    finding = "No head keeps to the last three tokens both from positions alone and on text."
    if len(positional):
        first = records(positional)[0]
        finding = (
            f"Position steers {counted(len(positional), 'head')} "
            f"({listing(positional['name'], 4)}). {first.name} gives the last three tokens "
            f"{first.near_weights:.0%} of its attention from positions alone, and "
            f"{first.near_text:.0%} on text."
        )
    writes = _writes(run, positional)
    blocks = [
        f"On the left, a head {BASIS[run.arch.positions]}, with the query at position "
        f"{run.about('positional/heads')['query_position']}. On the right is its mean attention on "
        "the corpus, where content counts too. A head is positional if it stays near in both.",
        finding,
        gallery.add("positions", "Attention by distance", by_distance, attention, names),
        "What the positional heads write, for the common words that move them most:" * bool(writes),
        writes,
    ]
    return Section("Positions", blocks, [finding], {"positional_heads": len(positional)})
