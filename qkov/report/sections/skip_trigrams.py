"""The skip-trigrams that help most in the model's own text, and the most notable in the tables."""

import math
from typing import Protocol

import pandas as pd

from qkov.measures.thresholds import DESCRIBED
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.report.reliability import trust_weight, with_trust, without_noisy_outputs
from qkov.store.run import Run, records

AT_WORK_SHOWN = {"other": 3, "finishes a word": 1, "copies": 1}  # rows of each kind
NOTABLE_SHOWN = 4
TOKENS_SHOWN = 3  # destinations, and outputs, in each notable row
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
        "ranking": origin["ranking"],
        "at_work": records(_at_work(run)),
        "rows": [(row, tokens_in(qk, row), tokens_in(ov, row)) for row in records(notable)],
    }
