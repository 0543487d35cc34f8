from qkov.core.table import BOOL, DOUBLE, FLOAT, HEAD, INT, TEXT, Table, token

PROMPT = {"prompt": (TEXT, "The prompt's name")}
SUMMARY = Table(
    "prompts/summary",
    "What the model makes of each prompt.",
    {
        **PROMPT,
        "text": (TEXT, "As given"),
        "answer": (TEXT, "As given"),
        "probability": (DOUBLE, "Of the whole answer"),
        "logit": (DOUBLE, "The centred logit of its first token"),
        "contrast": (TEXT, "As given"),
        "contrast_probability": (DOUBLE, "Of the answer, after the contrast"),
        "versus": (TEXT, "As given"),
        "versus_probability": (DOUBLE, "Of `versus`, after the text"),
        "explained": (DOUBLE, "What the pushes sum to: the logit, less that of `versus`"),
        "top_token": (TEXT, "The model's top guess"),
        "top_probability": (DOUBLE, "Its probability"),
        "retokenized": (BOOL, "Whether text and answer, as one, would be cut into other tokens"),
    },
)
ATTRIBUTION = Table(
    "prompts/attribution",
    "Who pushed the answer, and from where.",
    {
        **PROMPT,
        "component": (TEXT, "`head`, `mlp`, `direct` or `bias`"),
        **HEAD,
        "position": (INT, "The source"),
        "attention": (FLOAT, "A head's attention on it, from the last token"),
        "push": (FLOAT, "The direct share of `explained`"),
    },
)
TOKENS = Table(
    "prompts/tokens",
    "How the model cuts each prompt.",
    {
        **PROMPT,
        "part": (TEXT, "`text`, `answer`, `contrast` or `versus`"),
        "position": (INT, "The place in that part"),
        **token("token", "The token there"),
    },
)
