"""What every page needs, and so is loaded at the start."""

from typing import Any

from qkov.report.explorer.prompts import prompt_list
from qkov.report.explorer.shards import SHARD_TOKENS
from qkov.report.explorer.values import plain
from qkov.report.figures.heads import ROLES
from qkov.report.tokens import LEGEND, MARKS, visible
from qkov.store.parquet import read_origin
from qkov.store.run import Run


def _marks(texts: list[str]) -> dict[str, str]:
    """How the report shows each character that does not stand for itself."""
    characters = sorted({*"".join(texts), *MARKS, *MARKS.values()})
    return {c: shown for c in characters if (shown := visible(c)) != c}


def overview(run: Run) -> dict[str, Any]:
    arch, tables = run.arch, run.about("tables/skip_trigrams")
    labels = run.table("corpus_stats/frequencies")["token"].tolist()
    named = run.table("examples/tokens")
    prompts = prompt_list(run)
    answers = [prompt[part] or "" for prompt in prompts for part in ("answer", "versus")]
    return {
        "model": visible(arch.source["name"], False),
        "layers": arch.n_layers,
        "mlps": not arch.attention_only,
        "shard": SHARD_TOKENS,
        "tokens": {"ranking": read_origin(run.data / "tokens/qk.parquet")["ranking"]},
        "width": arch.n_heads,
        "roles": [[role, *look] for role, look in ROLES.items()],
        "heads": plain(run.table("roles/heads")) if arch.n_layers else [],
        "tables": {"sources": tables["sources"]}
        | {"top_k": tables["params"]["tables"]["top_k"], "ranking": tables["ranking"]},
        "examples": {
            "sources": named["source_id"].unique().tolist(),
            "top_k": min(named.attrs["params"]["examples"]["top_k"], arch.vocab),
        },
        "prompts": prompts,
        "legend": LEGEND.replace("`", ""),
        "marks": _marks(labels + answers),
        "labels": labels,
    }
