from qkov.analyses.patching.schema import TASK
from qkov.store.table import BOOL, FLOAT, INT, TEXT, TEXTS, Table

SCORES = {
    "kept": (FLOAT, "The share of the gap that the graph gives"),
    "miss": (FLOAT, "The mean distance of a row's lead from the whole model's, over the gap"),
}
SUMMARY = Table(
    "graph/summary",
    "The graph of each task that the model can do.",
    {
        **TASK,
        "searched": (INT, "The rows that the edges were ranked on"),
        "held_out": (INT, "Other rows, which give every score. With none, the same rows do"),
        "patched": (INT, "The rows that give the nodes' and neurons' effects"),
        "steps": (INT, "Of the search. With none, the ranking is by gradients alone"),
        "all_edges": (INT, "The model's"),
        "edges": (INT, "The graph's"),
        **SCORES,
        "answer": (TEXT, "The first token of the first row's answer"),
        "versus": (TEXT, "The same for its `versus`"),
    },
)
TOKENS = Table(
    "graph/tokens",
    "Each task's first row, in which `position` and `source` are places.",
    {
        **TASK,
        "position": (INT, "From 0, which is BOS if the model has one"),
        "token": (TEXT, "The text's"),
        "contrast": (TEXT, "The contrast's"),
    },
)
EDGES = Table(
    "graph/edges",
    "The best 1,024 edges, or all of them in a smaller model.",
    {
        **TASK,
        "rank": (INT, "From 1"),
        "sender": (TEXT, "`embedding`, a head or an MLP"),
        "receiver": (TEXT, "A later head or MLP, or `logits`"),
        "input": (TEXT, "A receiving head's Q, K or V, and otherwise empty"),
        "in_graph": (BOOL, "Whether the reported graph has it"),
        "effect": (FLOAT, "If so, the fall in `kept` when the graph is run without it"),
    },
)
CURVE = Table(
    "graph/curve",
    "The scores of the ranking's first so many edges.",
    {**TASK, "edges": (INT, "How many"), **SCORES},
)
NODES = Table(
    "graph/nodes",
    "The part that each head and MLP of the graph plays, in the model's order.",
    {
        **TASK,
        "node": (TEXT, "Such as L9H9 or MLP10"),
        "effect": (FLOAT, "The share of the gap that returns with its output, as in `patching`"),
        "in_graph_effect": (FLOAT, "The fall in `kept` when the graph is run without it"),
        "helps": (BOOL, "True if it helps, false if it opposes, null if those two differ in sign"),
        "position": (INT, "Where its output matters most, by gradients"),
        "position_name": (TEXT, 'What that place is in every row, such as "the last token"'),
        "position_effect": (FLOAT, "The share of the gap that returns with its output there alone"),
        "source": (INT, "What a head reads most from there, on the texts, resting tokens aside"),
        "source_name": (TEXT, "What that place is in every row"),
        "attention": (FLOAT, "The head's mean attention on it"),
        "group": (INT, "Shared by heads with the same places that lean the same way"),
        "table_source": (
            TEXT,
            "A token that it reads there, if that row of its OV table shows why",
        ),
        "table_output": (TEXT, "The `answer` or `versus` that stands out in that row"),
        "table_rank": (INT, "Its place there: 1 is the most raised, and -1 the most lowered"),
        "sentence": (TEXT, "All this in words, with the nodes that it feeds"),
    },
)
LEFT_OUT = Table(
    "graph/left_out",
    "The heads and MLPs that the graph lacks, though their `effect` is 0.1 or more in size.",
    {**TASK, "node": NODES.columns["node"], "effect": NODES.columns["effect"]},
)
VALUES = Table(
    "graph/values",
    "The activation of each neuron whose `total` was run, for each value of the slot that changes.",
    {
        **TASK,
        "layer": (INT, "The MLP's"),
        "neuron": (INT, "Its place in the MLP"),
        "value": (TEXT, "The tokens in which a text and its contrast differ, of either"),
        "activation": (FLOAT, "The mean, where the neuron matters most"),
        "texts": (INT, "How many have that value"),
    },
)
NEURONS = Table(
    "graph/neurons",
    "The strongest neurons of each MLP in the graph, by `direct` and by `total`.",
    {
        **TASK,
        "layer": (INT, "The MLP's"),
        "neuron": (INT, "Its place in the MLP"),
        "direct": (FLOAT, "Its direct part of the gap"),
        "total": (FLOAT, "The share of the gap that returns with it, once the later layers run"),
        "exact": (BOOL, "Whether `total` was run. If not, it is an estimate from gradients"),
        "position": (INT, "Where it matters most, by gradients"),
        "position_name": (TEXT, "What that place is in every row"),
        "on_text": (FLOAT, "Its mean activation there, on the texts"),
        "on_contrast": (FLOAT, "The same on the contrasts"),
        "raises": (TEXTS, "The tokens that a positive activation raises most, if they stand out"),
        "lowers": (TEXTS, "The same for lowering. Both are empty if it has no direct part"),
        "answer_rank": (
            INT,
            "The place of the first row's answer, or of the middle one of a set: 1 is the most "
            "raised, and -1 the most lowered",
        ),
    },
)
