from qkov.store.table import BOOL, FLOAT, HEAD, INT, TEXT, Table

HEADS = Table(
    "induction/heads",
    "Each head on random tokens that come twice.",
    {
        **HEAD,
        "previous_token": (FLOAT, "Attention on the token before"),
        "duplicate_token": (FLOAT, "Attention on the earlier copy of the current token"),
        "induction": (FLOAT, "Attention on the token after that copy"),
        "is_induction": (BOOL, "Whether that reaches `induction.threshold`"),
        "previous_weights": (FLOAT, "Attention on the token before, from positions alone"),
        "through_layer": (
            INT,
            "The layer of the previous-token head that the keys are read through",
        ),
        "through_head": (INT, "Its place in the layer"),
        "k_composition": (FLOAT, "With that head"),
        "ov_score": (FLOAT, "The copy score"),
        "qk_score": (FLOAT, "The same score, for the QK circuit through that head"),
        "is_candidate": (BOOL, "Whether both reach `induction.weights_threshold`"),
        "ablated_loss": (FLOAT, "Second-copy loss without this head, or null if it was not tried"),
    },
    scores=("previous_token", "duplicate_token", "induction"),
)
LOSSES = Table(
    "induction/losses",
    "Loss on the random tokens.",
    {
        "first_copy": (FLOAT, "On the first copy"),
        "second_copy": (FLOAT, "On the second"),
        "all_ablated": (FLOAT, "On the second, without any induction head"),
    },
)
SUMMED_OV = Table(
    "induction/summed_ov",
    "Induction heads' OV circuits, alone and summed.",
    {
        "heads": (TEXT, "One head, or several joined by +"),
        **dict.fromkeys(
            ("copy_score", "diagonal_positive", "top1_self", "topk_self"),
            (FLOAT, "As in `eigen/heads`"),
        ),
    },
)
