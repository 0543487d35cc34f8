from qkov.store.table import FLOAT, HEAD, TEXT, Columns, Table

EVIDENCE = {  # the columns that are copied from each other table
    "eigen/heads": ["copy_score", "topk_self", "bottomk_self"],
    "positional/heads": ["near_weights", "near_text"],
    "induction/heads": ["previous_token", "duplicate_token", "induction"],
    "paths/trust": ["qk_trust", "ov_trust"],
    "describe/heads": ["trust", "row_trust", "effect", "direct_share"],
}
COPIED: Columns = {
    column: (FLOAT, f"As in `{table}`") for table, columns in EVIDENCE.items() for column in columns
}
HEADS = Table(
    "roles/heads",
    "What each head does.",
    {
        **HEAD,
        "role": (TEXT, "The first role that it qualifies for, or `none found`"),
        "also": (TEXT, "Its other roles"),
        "evidence": (TEXT, "The scores behind them, in words"),
        "sentence": (TEXT, "What it does, in words"),
        **COPIED,
    },
)
