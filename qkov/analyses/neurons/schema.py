from qkov.store.table import BOOL, FLOAT, FLOATS, INT, LABEL, TEXT, TEXTS, Table

NEURON = {"layer": (INT, "The MLP's"), "neuron": (INT, "Its place in the MLP")}
TOKEN = {"token_id": (INT, "The id of `token`"), "token": (LABEL, "The token")}
NEURONS = Table(
    "neurons/neurons",
    "Every neuron of the layers that were surveyed.",
    {
        **NEURON,
        "frequency": (FLOAT, "The share of the tokens on which it is above 0.3"),
        "peak": (FLOAT, "Its strongest activation. A gated neuron's may be negative"),
        "high": (FLOAT, "Its 99th percentile, or with a negative peak its 1st"),
        "trust": (FLOAT, "The correlation of its tables' activation with the real one, held out"),
        "token_share": (FLOAT, "That table's part of the variance that the three give its input"),
        "previous_share": (FLOAT, "The same for the table of the previous token"),
        "earlier_share": (FLOAT, "The same for the table of earlier tokens"),
        "spread": (FLOAT, "Of the logits that it writes, over that of a random direction's"),
        "entropy_change": (FLOAT, "With its peak added, if the spread is low in the last layer"),
        "same_top": (FLOAT, "The share of the likeliest tokens that then stay the same"),
        "responds_to": (
            TEXT,
            'Where it fired most, if its tables are trusted, or "depends on the context"',
        ),
        "sentence": (TEXT, "What it reads and writes, in words"),
    },
)
PASSAGES = Table(
    "neurons/passages",
    "Each neuron's strongest places, one for a window at most.",
    {
        **NEURON,
        "rank": (INT, "From 1"),
        "window": (INT, "Of describe/windows"),
        "position": (INT, "The place in it"),
        "activation": (FLOAT, "There"),
        "around": (FLOATS, "From 9 tokens before to 2 after, with 0 where there is no text"),
    },
)
READS = Table(
    "neurons/reads",
    "The top tokens of each neuron's three tables, among the 16,000 commonest.",
    {
        **NEURON,
        "input": (LABEL, "`in`, or a gated neuron's `gate`"),
        "table": (LABEL, "`token`, `previous` or `earlier`"),
        "rank": (INT, "From 1. With a negative peak, `in` has its lowest first"),
        **TOKEN,
        "score": (FLOAT, "What that token adds to the input, beside an average one"),
    },
)
WRITES = Table(
    "neurons/writes",
    "The tokens that a positive activation raises and lowers most, by the direct path.",
    {
        **NEURON,
        "rank": (INT, "1 is the most raised, and -1 the most lowered"),
        **TOKEN,
        "score": (FLOAT, "The change in its logit, before the final norm scales it down"),
        "clear": (BOOL, "Whether it stands out by 6 standard deviations, with a spread of 0.6"),
    },
)
LAYERS = Table(
    "neurons/layers",
    "How far tables describe each layer's neurons.",
    {
        "layer": NEURON["layer"],
        "neurons": (INT, "How many it has"),
        "median_trust": (FLOAT, "Over those"),
        "trusted": (FLOAT, "The share with a trust of 0.5 or more"),
        "writing": (FLOAT, "The share that raise or lower some token clearly"),
    },
)
EXAMPLES = Table(
    "neurons/examples",
    "Up to three neurons whose tables were borne out by runs.",
    {
        **NEURON,
        "fires_on": (TEXTS, "Top tokens of its table, each of which made it fire after other text"),
        "raises": (TEXT, "A token that it raises clearly"),
        "factor": (FLOAT, "How many times less likely that is after those, with the neuron at 0"),
    },
)
