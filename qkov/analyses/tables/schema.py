from qkov.store.table import ENTRIES, FLOAT, HEAD, INT, LONG, TEXT, Table, token

QK = Table("tables/qk", "Each source's top destinations.", HEAD | ENTRIES)
OV = Table("tables/ov", "Each source's top outputs.", HEAD | ENTRIES)
PREVIOUS = Table(
    "tables/previous",
    "The destinations that most want whatever follows `source`, by lift, in the heads whose "
    "description gains from the token before.",
    HEAD | ENTRIES,
)
BIGRAM = Table("tables/bigram", "Each source's top outputs by the direct path.", ENTRIES)
SKIP_TRIGRAMS = Table(
    "tables/skip_trigrams",
    "Each head's notable sources.",
    {
        **HEAD,
        "rank": (INT, "The place in the head, from 1"),
        **token("source", "The token that is read"),
        **token("dest", "A top destination"),
        **token("out", "A top output"),
        "qk": (FLOAT, "The QK table's score for the destination"),
        "ov": (FLOAT, "The OV entry for the output"),
        "score": (FLOAT, "What the source is ranked by"),
        "pattern": (TEXT, "The way in which it copies, or null"),
    },
)
AGREEMENT = Table(
    "tables/bigram_agreement",
    "The direct path beside the corpus's own counts.",
    {
        **token("source", "One of the commonest tokens"),
        "count": (LONG, "How often something follows it"),
        "table_next": (TEXT, "The direct path's top guess"),
        "corpus_next": (TEXT, "What follows it most often"),
        "overlap": (FLOAT, "The probability that the two distributions share"),
        "unigram_overlap": (FLOAT, "The same, for a guess from token frequencies alone"),
    },
)
