from qkov.store.table import BOOL, DOUBLE, HEAD, INT, Table

VALUE = {"real": (DOUBLE, "An eigenvalue's real part"), "imag": (DOUBLE, "Its imaginary part")}
HEADS = Table(
    "eigen/heads",
    "How far each OV circuit copies.",
    {
        **HEAD,
        "copy_score": (DOUBLE, "The sum of the eigenvalues over the sum of their sizes"),
        "trace": (DOUBLE, "The sum of the eigenvalues"),
        "diagonal_sum": (
            DOUBLE,
            "The sum of each token's entry for itself, which equals the trace",
        ),
        "positive_real": (INT, "How many eigenvalues have a positive real part"),
        "diagonal_positive": (DOUBLE, "The share of all tokens that raise themselves"),
        "top1_self": (DOUBLE, "The share of `eigen.tokens` that are their own top output"),
        "topk_self": (DOUBLE, "The share among their own top `eigen.self_k`"),
        "bottomk_self": (DOUBLE, "The share among their own bottom `eigen.self_k`"),
        "copies_kind": (BOOL, "Whether the eigenvalues say that it copies, and its rows do not"),
    },
    scores=("copy_score", "topk_self", "bottomk_self"),
)
EIGENVALUES = Table("eigen/eigenvalues", "Of each OV circuit, largest first.", HEAD | VALUE)
RANDOM = Table(
    "eigen/random",
    "Gaussian heads between the model's own embeddings.",
    {
        "sample": (INT, "The random head"),
        "copy_score": (DOUBLE, "Its copy score"),
        **VALUE,
    },
)
