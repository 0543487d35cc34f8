from qkov.store.table import FLOAT, HEAD, INT, LONG, Table, token

FREQUENCIES = Table(
    "corpus_stats/frequencies",
    "How common each token is.",
    {
        **token("token", "Its label"),
        "count": (LONG, "Its count in the corpus"),
        "p": (FLOAT, "Its probability, smoothed with the model's mean prediction"),
    },
)
FOLLOWERS = Table(
    "corpus_stats/followers",
    "What follows the 100 commonest tokens.",
    {
        "source_id": (INT, "A common token"),
        "token_id": (INT, "A token that comes next"),
        "count": (LONG, "How often it does"),
    },
)
WINDOWS = Table(
    "corpus_stats/windows",
    "The sequences that the model ran on.",
    {
        "window": (INT, "The sequence"),
        "position": (INT, "The place in it, BOS included"),
        "token_id": (INT, "The token there"),
    },
)
HELD_OUT_WINDOWS = Table(
    "corpus_stats/held_out",
    "Sequences from the corpus's folder held-out, if it has one. No other table here counts them.",
    WINDOWS.columns,
)
TRUST_SUMS = Table(
    "corpus_stats/trust_sums",
    "The sums of products that `paths/trust` is made from, for each window.",
    {
        "window": (INT, "The sequence"),
        **HEAD,
        "qk_product": (FLOAT, "Real attention times the QK table's, both less uniform attention"),
        "qk_real": (FLOAT, "The real side times itself"),
        "qk_table": (FLOAT, "The table's side times itself"),
        "ov_product": (FLOAT, "Real pushes times the OV table's"),
        "ov_real": (FLOAT, "The real side times itself"),
        "ov_table": (FLOAT, "The table's side times itself"),
    },
)
HEADS = Table(
    "corpus_stats/heads",
    "Attention that rests on BOS, or on any other resting token.",
    {**HEAD, "bos_attention": (FLOAT, "Its mean")},
)
ATTENTION = Table(
    "corpus_stats/attention",
    "Attention by distance, with resting tokens left out.",
    {
        **HEAD,
        "distance": (INT, "Tokens back"),
        "attention": (FLOAT, "The mean over the queries that reach so far"),
    },
)
