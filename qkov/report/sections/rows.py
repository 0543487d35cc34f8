"""The sections that show rows of the tables."""

import math
from typing import Protocol

import numpy as np
import pandas as pd

from qkov.measures.thresholds import DESCRIBED, DIRECT
from qkov.report.figures.heads import relation_map
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.report.reliability import trust_weight, with_trust, without_noisy_outputs
from qkov.store.run import Run, records

# The skip-trigrams that help most in the model's own text, and the most notable in the tables

AT_WORK_SHOWN = {"other": 2, "finishes a word": 1, "copies": 1}  # rows of each kind
NOTABLE_SHOWN = 4
TOKENS_SHOWN = 3  # destinations, and outputs, in each row
LEAST_ATTENTION = 0.3
MOSTLY_DIRECT = 0.5  # the direct share that a notable row's head must have
STEM_LETTERS = 4  # words that share so many first letters are forms of one word
LETTER = r"[^\W\d]"
AT_WORK = "describe/sampled_examples"  # not those in the corpus, which may be private
ROW_KEY = ["layer", "head", "source_id"]


class TableRow(Protocol):
    """Names one row of one head's table."""

    layer: int
    head: int
    source_id: int


def tokens_in(table: pd.DataFrame, row: TableRow) -> list[str]:
    """Those of the row's head and source, best first."""
    in_row = (table[ROW_KEY] == [row.layer, row.head, row.source_id]).all(axis=1)
    return table.loc[in_row, "token"].tolist()


def _bare(token: str) -> str:
    return token.strip().lower()


def is_copy(source: str, output: str) -> bool:
    """Whether the output is the source again, in any case and with any ending."""
    return _bare(source)[:STEM_LETTERS] == _bare(output)[:STEM_LETTERS]


def _kind(source: str, dest: str, out: str) -> str:
    word_continued = _bare(dest) + _bare(out)[:1]
    if _bare(source).startswith(word_continued):
        return "finishes a word"
    return "copies" if is_copy(source, out) else "other"


def _at_work(run: Run) -> pd.DataFrame:
    """Each from a head of its own, and about words: a bracket that closes is shown only once."""
    rows = without_noisy_outputs(run, run.table(AT_WORK))
    rows = highest_first(rows[rows["attention"] >= LEAST_ATTENTION], "gain")
    rows = rows.drop_duplicates("source_id").drop_duplicates("out_id")
    rows = rows.assign(kind=list(map(_kind, rows["source"], rows["dest"], rows["out"])))
    reads_a_word = rows["source"].str.fullmatch(f" {LETTER}{{2,}}")
    raises_letters = rows["out"].str.contains(f"{LETTER}{{2}}")
    is_about_words = reads_a_word & raises_letters
    others_so_far = (~is_about_words).cumsum()
    rows = rows[is_about_words | (others_so_far == 1)].drop_duplicates(["name", "kind"])
    by_kind = [rows[rows["kind"] == kind].head(most) for kind, most in AT_WORK_SHOWN.items()]
    return pd.concat(by_kind)


def _notable(run: Run, ranking: str) -> pd.DataFrame:
    """The best rows about whole words, spread over the heads that can be trusted."""
    rows = with_trust(run, without_noisy_outputs(run, run.table("tables/skip_trigrams")), ranking)
    is_trusted = (rows["qk_trust"] >= DESCRIBED) & (rows["ov_trust"] >= DESCRIBED)
    is_indirect = rows["direct_share"] < MOSTLY_DIRECT
    rows = rows[is_trusted & ~is_indirect]
    rows = rows[rows["source"].str.fullmatch(f" {LETTER}{{4,}}")]
    # QK scores are on each head's own scale, so a row counts by its standing within its head.
    # OV entries are comparable, and keep out the heads whose pushes are too faint to matter.
    standing = rows["score"] / rows.groupby("name")["score"].transform("max")
    merit = standing * rows["ov"] * trust_weight(rows["qk_trust"]) * trust_weight(rows["ov_trust"])
    rows = highest_first(rows.assign(merit=merit), "merit").drop_duplicates("source_id")
    per_head = math.ceil(NOTABLE_SHOWN / max(1, rows["name"].nunique()))
    return rows.groupby("name").head(per_head).head(NOTABLE_SHOWN)


def skip_trigrams(run: Run, _: Gallery) -> Values:
    origin = run.about("tables/skip_trigrams")
    notable = _notable(run, origin["ranking"])
    if not run.arch.attention_only:  # where a source's top destinations are noise
        notable = notable.head(0)
    wanted = {column: notable[column].tolist() for column in ROW_KEY}
    ranks = list(range(1, TOKENS_SHOWN + 1))
    qk = run.rows("tables/qk", **wanted, rank=ranks)
    ov = run.rows("tables/ov", **wanted, rank=ranks)
    return {
        "origin": origin,
        "at_work": records(_at_work(run)),
        "rows": [(row, tokens_in(qk, row), tokens_in(ov, row)) for row in records(notable)],
    }


# Rows for the user's own tokens

COPY_RANKS = 3  # a head copies a token that is among so many of its top outputs
LEAST_QK_TRUST = 0.3  # below it, a head's top destinations are noise
UNTRUSTED_WEIGHT = 0.25  # what a row still counts for, if its destinations have no trust


def _copies(rows: pd.DataFrame, ov: pd.DataFrame) -> "pd.Series[bool]":
    """Whether each row's head raises the row's source."""
    top_outputs = ov[ov["rank"] <= COPY_RANKS].groupby(ROW_KEY)["token"].agg(list).to_dict()
    copies = []
    for row in records(rows):
        outputs = top_outputs[row.layer, row.head, row.source_id]
        copies.append(any(is_copy(row.source, output) for output in outputs))
    return pd.Series(copies, rows.index, dtype=bool)


def _is_strong(run: Run, rows: pd.DataFrame) -> "pd.Series[bool]":
    """For a token that a head ignores, its row is faint beside its notable ones, and is noise."""
    usual = run.table("tables/skip_trigrams").groupby("name")["ov"].median()
    is_loud = rows["score"] >= rows["name"].map(usual).astype(float)
    # Beside MLPs, the top entries of a head that writes for later layers are noise too.
    is_indirect = (rows["direct_share"] < DIRECT) & (not run.arch.attention_only)
    return is_loud & (rows["ov_trust"] >= DESCRIBED) & ~is_indirect


def _best_rows(run: Run) -> pd.DataFrame:
    """For each token, the best head that copies it, and the best that raises something else."""
    ov = run.table("examples/ov")
    rows = without_noisy_outputs(run, ov[ov["rank"] == 1])
    rows = with_trust(run, rows, run.about("examples/qk")["ranking"])
    qk_weight = UNTRUSTED_WEIGHT + trust_weight(rows["qk_trust"])
    merit = rows["score"] * trust_weight(rows["ov_trust"]) * qk_weight
    rows = rows.assign(merit=merit, copies=_copies(rows, ov))
    rows = rows[rows["copies"] | _is_strong(run, rows)]
    return highest_first(rows, "merit").drop_duplicates(["source_id", "copies"])


def examples(run: Run, _: Gallery) -> Values:
    tokens = run.table("examples/tokens")
    best = _best_rows(run)
    rows = []
    for source in tokens["source_id"].unique():
        for row in records(best[best["source_id"] == source]):
            destinations = tokens_in(run.table("examples/qk"), row)
            outputs = tokens_in(run.table("examples/ov"), row)
            rows.append((row, destinations[:TOKENS_SHOWN], outputs[:TOKENS_SHOWN]))
    pieces_by_text = tokens.groupby("text", sort=False)["source"]
    return {
        "split": {text: pieces for text, pieces in pieces_by_text if len(pieces) > 1},
        "least_trust": LEAST_QK_TRUST,
        "rows": rows,
    }


# The direct path

TOKENS_RAISED = 5
BIGRAM_ROWS = 6
ROWS_WITHOUT_LAYERS = 25  # the bigram table is then the whole model


def bigrams(run: Run, _: Gallery) -> Values:
    sources = highest_first(run.table("tables/bigram_agreement"), "count")
    ranks = list(range(1, TOKENS_RAISED + 1))
    entries = run.rows("tables/bigram", source_id=sources["source_id"].tolist(), rank=ranks)
    tabulated = sources[sources["source_id"].isin(entries["source_id"])]
    shown = tabulated.head(BIGRAM_ROWS if run.arch.n_layers else ROWS_WITHOUT_LAYERS)
    raised = {
        source: entries.loc[entries["source_id"] == source, "token"]
        for source in shown["source_id"]
    }
    overlap = np.average(sources["overlap"], weights=sources["count"])
    return {
        "tokens": len(sources),
        "overlap": overlap,
        "baseline": np.average(sources["unigram_overlap"], weights=sources["count"]),
        "same_next": (sources["table_next"] == sources["corpus_next"]).sum(),
        "rows": records(shown),
        "raised": raised,
        "metrics": {"bigram_overlap": overlap},
    }


# Heads that map one word to another

MOST_RELATIONS = 12
HEADS_EACH = 3  # in the figure


def _best_heads(clear: pd.DataFrame, used: pd.DataFrame) -> pd.DataFrame:
    """Each relation's best head, with a pair that it gets right, and the number of pairs.

    The stored table lists each relation's best heads first.
    """
    right = used[used["guess"] == used["out"]]
    examples = right.groupby("relation")[["source", "out"]].first()
    best = clear.groupby("relation").head(1).join(examples, on="relation")
    best["pairs"] = best["relation"].map(used["relation"].value_counts())
    # As text, the verdict "one way" is higher than "both ways".
    return highest_first(best, "verdict", "pairs").head(MOST_RELATIONS)


def _relations_figure(gallery: Gallery, heads: pd.DataFrame, shown: list[str]) -> str:
    """Every head that is among the best at one of these relations, on all of them."""
    heads = heads[heads["relation"].isin(shown)]
    leaders = heads.dropna(subset="verdict").groupby("relation").head(HEADS_EACH)
    cells = heads[heads["name"].isin(leaders["name"])]
    cells = cells.sort_values(["layer", "head"], kind="stable")
    return gallery.add("relations", relation_map, cells, shown)


def relations(run: Run, gallery: Gallery) -> Values:
    heads = run.table("relations/heads")
    pairs = run.table("relations/pairs")
    used = pairs[pairs["used"]]
    clear = heads.dropna(subset="verdict")
    values: Values = {
        "best": [],
        "unclear": records(
            heads[~heads["relation"].isin(clear["relation"])].groupby("relation").head(1)
        ),
        "unspelt": sorted(set(pairs["relation"]) - set(heads["relation"])),
        "left_out": len(pairs) - len(used),
    }
    if not clear.empty:
        best = _best_heads(clear, used)
        values["best"] = records(best)
        values["figure"] = _relations_figure(gallery, heads, best["relation"].tolist())
    return values
