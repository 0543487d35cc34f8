"""A forecast of a full run from the model's shape, and whether this machine can hold it."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from qkov.commands.workspace.shape import Shape
from qkov.params.scaling import SCALED, amount

# These four are checked against the runs in docs/performance.md.
MULTIPLIES_PER_CORE = 19e9  # each second
START_SECONDS = 100  # imports, DVC and the pages
SECONDS_PER_HEAD = 0.6  # work whose cost hardly depends on the model's width
WORKING_BYTES = 2e9  # the libraries, and the describe stage's batches
BYTES_PER_ROW = 8
TASK_TOKENS = 5  # in a row, from the first that differs
MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Cost(NamedTuple):
    seconds: float
    memory: float
    disk: float  # in the project, DVC's cache included
    rows: int


def cores() -> int:
    return min(psutil.cpu_count() or 1, 8)


def _tokens_run(shape: Shape, params: dict[str, Any], work: dict[str, int]) -> float:
    """How many tokens cross the whole model. A patched or ablated run crosses about half."""
    corpus, induction = work["corpus.run_tokens"], params["induction"]
    described = min(corpus, params["describe"].tokens)
    sites = min(work["patching.budget"], 5 * shape.layers * shape.heads) + work["patching.edges"]
    rows = sum(task.wanted or len(task.lines) for task in params["tasks"])
    by_stage = {
        "corpus": corpus,
        "describe": 2.2 * described + 2 * work["describe.sampled_tokens"] + 3000,
        "effects": 256 * min(work["describe.ablations"], shape.layers * shape.heads),
        "patching": TASK_TOKENS * rows * (sites / 2 + 60),
        "bugs": 2 * work["bugs.words"] + 260 * work["bugs.found"],
        "induction": induction.length * induction.sequences * (4 + work["induction.ablations"]),
        "paths": min(corpus, work["paths.windows"] * params["corpus"].window),
    }
    return sum(by_stage.values())


def estimate(shape: Shape, params: dict[str, Any], chosen_heads: int, corpus_bytes: int) -> Cost:
    given = {key: getattr(params[key.split(".")[0]], key.split(".")[1]) for key in SCALED}
    work = {key: amount(key, value, shape.weights) for key, value in given.items()}
    tables, heads, vocab = params["tables"], shape.layers * shape.heads, shape.vocab
    sources, rows = tables.source_count(chosen_heads, vocab), tables.rows(chosen_heads, vocab)
    expansion = shape.embedding * shape.d_head  # of one side of a circuit, over the vocabulary
    multiplies = {
        "the model": _tokens_run(shape, params, work) * (shape.blocks + shape.embedding / 2),
        "embeddings": vocab * (shape.mlp + shape.norms_queries * shape.attention / 2),
        "tables": chosen_heads * (expansion + sources * vocab * shape.d_head),
        "eigen and tokens": 3 * heads * expansion,
        "every token's page": max(vocab, min(3 * vocab, 160_000)) * vocab * shape.d_head,
        "composition and links": 3 * (heads * shape.d_head) ** 2 * shape.d_model,
        "regressions": 30 * shape.layers * shape.d_model**3,
        "paths": shape.attention_only
        * work["corpus.run_tokens"]
        * 4
        * shape.layers
        * shape.embedding,
    }
    published = shape.weights * shape.stored_bytes
    factors = 4 * (shape.attention + 4 * shape.embedding + 2 * shape.layers * shape.d_model**2)
    disk = 2 * (published + factors + BYTES_PER_ROW * rows)
    seconds = sum(multiplies.values()) / (MULTIPLIES_PER_CORE * cores())
    seconds += START_SECONDS + SECONDS_PER_HEAD * heads + rows / 3e6 + corpus_bytes / 2e6
    fitted = work["corpus.run_tokens"] + work["describe.sampled_tokens"]
    held = factors + shape.layers * (shape.mlp * shape.stored_bytes + 4 * fitted * shape.d_model)
    return Cost(seconds, min(WORKING_BYTES, 0.8e9 + 4 * held) + held, disk, rows)


def machine_memory() -> int:
    """With swap, and within a container's limit."""
    texts = [file.read_text().strip() for file in map(Path, MEMORY_LIMITS) if file.exists()]
    limits = [psutil.virtual_memory().total, *(int(text) for text in texts if text.isdigit())]
    return int(min(limits) + psutil.swap_memory().total)


def shortfalls(cost: Cost, has_run: bool) -> list[str]:
    """A project that has run this model already holds most of what it needs on disk."""
    needs = {"memory": (cost.memory, machine_memory())}
    if not has_run:
        needs["free disk"] = cost.disk, shutil.disk_usage(".").free
    return [
        f"params.yaml: model.name: this run needs about {need / 1e9:,.1f} GB of {what}, and this "
        f"machine has {has / 1e9:,.1f}. Choose a smaller model, or a larger machine."
        for what, (need, has) in needs.items()
        if need > has
    ]


def forecast(cost: Cost) -> str:
    return (
        f"A full run takes roughly {max(1, round(cost.seconds / 60))} min on {cores()} cores, "
        f"{cost.memory / 1e9:.1f} GB of memory and {cost.disk / 1e9:.1f} GB of disk, for "
        f"{cost.rows:,} table rows."
    )
