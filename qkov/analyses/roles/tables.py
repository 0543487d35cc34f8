from qkov.store.table import FLOAT, HEAD, TEXT, Table

EVIDENCE = {
    "eigen/heads": ["copy_score", "topk_self", "bottomk_self"],
    "positional/heads": ["near_weights", "near_text"],
    "induction/heads": ["previous_token", "duplicate_token", "induction"],
    "paths/trust": ["qk_trust", "ov_trust"],
    "describe/heads": ["trust", "effect", "direct_share"],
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
        **{x: (FLOAT, f"As in `{name}`") for name, columns in EVIDENCE.items() for x in columns},
    },
)
