from qkov.store.table import BOOL, FLOAT, HEAD, INT, PAIR, TEXT, Table

TASK = {"task": (TEXT, "The task's file, without its ending")}
EFFECT = {
    "effect": (FLOAT, "The share of the gap that returns when it is taken from the run on `text`"),
}
EXACT = {"exact": (BOOL, "False for an estimate from gradients")}
SUMMARY = Table(
    "patching/summary",
    "Whether the model can do each task.",
    {
        **TASK,
        "prompts": (INT, "The rows that the model can run. All of them give the next four"),
        "clean": (FLOAT, "The mean lead of `answer` over `versus`, in logits, after `text`"),
        "contrast": (FLOAT, "The same after `contrast`. The gap is `clean` less this"),
        "gap_error": (FLOAT, "The gap's standard error over the rows"),
        "accuracy": (FLOAT, "The share of rows whose lead is positive after `text`"),
        "patched": (INT, "The rows that were patched. Effects are shares of their own gap"),
        "example_text": (TEXT, "The first row's text"),
        "example_contrast": (TEXT, "Its contrast"),
        "example_answer": (TEXT, "The first token of its answer, or of the first in a set"),
        "example_versus": (TEXT, "The same for its `versus`"),
        "answer_tokens": (INT, "How many tokens are in the set of its answers"),
        "versus_tokens": (INT, "The same for its `versus`"),
    },
)
HEADS = Table(
    "patching/heads",
    "Every head at five sites, for each task that has a gap.",
    {
        **TASK,
        **HEAD,
        "site": (TEXT, "`output`, `pattern`, `query`, `key` or `value`"),
        **EFFECT,
        "error": (FLOAT, "Its standard error over the rows"),
        **EXACT,
        "direct": (FLOAT, "The share of the gap that the head pushes straight onto the logits"),
    },
)
MLPS = Table(
    "patching/mlps",
    "Every MLP's output, for each task that has a gap.",
    {
        **TASK,
        "layer": (INT, "The MLP's"),
        **EFFECT,
        "error": (FLOAT, "Its standard error over the rows"),
        **EXACT,
        "direct": (FLOAT, "The share of the gap that the MLP pushes straight onto the logits"),
    },
)
POSITIONS = Table(
    "patching/positions",
    "The strongest heads' outputs, one position at a time.",
    {
        **TASK,
        **HEAD,
        "from_end": (INT, "How many tokens before the last one"),
        "token": (TEXT, "The token there, in the first row that reaches so far"),
        **EFFECT,
        "error": (FLOAT, "Its standard error over the rows"),
    },
)
EDGES = Table(
    "patching/edges",
    "Each earlier head's direct part in a later head's input.",
    {
        **TASK,
        "kind": (TEXT, "The input: Q, K or V"),
        **PAIR,
        **EFFECT,
        **EXACT,
    },
)
PROBLEMS = Table(
    "patching/problems",
    "Rows that were left out, or that may not be as meant.",
    {
        **TASK,
        "place": (TEXT, "The file, and the line or template"),
        "problem": (TEXT, "What is wrong, and the fix"),
        "left_out": (BOOL, "False for a note on a row that was run"),
    },
)
