from qkov.store.table import BOOL, DOUBLE, FLOAT, HEAD, INT, TEXT, Table, token

CASE = (TEXT, "The case's name")
PHRASE = (INT, "1 for its first phrase, 2 for its second")
NAMED = Table(
    "bugs/named",
    "Your cases: each phrase with each answer.",
    {
        "case": CASE,
        **HEAD,
        "source": (TEXT, "The token that both phrases share"),
        "phrase": PHRASE,
        "text": (TEXT, "The phrase"),
        "dest": (TEXT, "Its last token"),
        "out": (TEXT, "The first token of `answer`"),
        "answer": (TEXT, "One of the two answers"),
        "is_right": (BOOL, "Whether it is this phrase's own"),
        "qk": (FLOAT, "The QK entry for source and destination"),
        "qk_median": (FLOAT, "The median of the source's QK row"),
        "ov": (FLOAT, "The OV entry for source and output"),
        "ov_median": (FLOAT, "The median of the source's OV row"),
        "attention": (FLOAT, "The head's real attention on the source"),
        "push": (FLOAT, "Its push on the output through the source"),
        "head_push": (FLOAT, "Its push through all positions"),
        "probability": (DOUBLE, "The model's, for the output"),
    },
)
REPAIRS = Table(
    "bugs/repairs",
    "Who favours the right answer over the crossed one.",
    {
        "case": CASE,
        "phrase": PHRASE,
        "component": (TEXT, "`head`, `mlp`, `direct` or `bias`"),
        **HEAD,
        "push": (FLOAT, "Its share of the right answer's lead"),
    },
)
FOUND = Table(
    "bugs/found",
    "Bugs from the search: a row for each of the two destinations.",
    {
        "rank": (INT, "The bug's place, from 1"),
        **HEAD,
        **token("source", "The token that is read"),
        **token("dest", "The destination"),
        **token("out", "The output that suits it"),
        **token("wrong", "The output that suits the other destination"),
        "score": (FLOAT, "What bugs are ranked by"),
        "probability": (DOUBLE, "Of `out`, in passages with the source"),
        "wrong_probability": (DOUBLE, "Of `wrong`, in the same passages"),
        "wrong_without_source": (DOUBLE, "Of `wrong`, without the source"),
        "is_mistake": (
            BOOL,
            "Whether, without the source, `wrong` is less likely than a random token",
        ),
        "reaches_output": (BOOL, "Whether the source doubles the mistake, to 0.001 or more"),
    },
)
