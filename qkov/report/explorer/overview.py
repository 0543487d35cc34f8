"""What every page needs, and so is loaded at the start."""

from qkov.circuits.architecture import Architecture
from qkov.measures.thresholds import DESCRIBED
from qkov.report.explorer.neurons import neurons_overview
from qkov.report.explorer.prompts import summaries
from qkov.report.explorer.rows import SHARD_TOKENS
from qkov.report.explorer.values import JsObject, with_visible
from qkov.report.figures.heads import ROLES
from qkov.report.reliability import output_noise
from qkov.report.tokens import LEGEND, MARKS, visible
from qkov.store.memo import key_of
from qkov.store.parquet import read_origin
from qkov.store.run import Run


def _marks(texts: list[str]) -> dict[str, str]:
    """How the report shows each character that does not stand for itself."""
    characters = sorted({*"".join(texts), *MARKS, *MARKS.values()})
    return {
        character: visible(character) for character in characters if visible(character) != character
    }


def _heads(run: Run) -> list[JsObject]:
    if not run.arch.n_layers:
        return []
    heads = run.table("roles/heads").assign(exact=run.table("describe/heads")["exact"])
    return with_visible(heads.join(output_noise(run), on="name"), "sentence")


def factors_key(arch: Architecture, digest: str) -> str:
    """By which the server knows that an explorer is of the model that it runs."""
    return key_of(arch.source, digest)


def bare_overview(arch: Architecture, texts: list[str]) -> JsObject:
    """Enough to show one prediction, with no project. `texts` are all that may need marks."""
    return {
        "model": visible(arch.source["name"], spaces=False),
        "layers": arch.n_layers,
        "width": arch.n_heads,
        "mlps": not arch.attention_only,
        "heads": [{"name": str(head), **head._asdict()} for head in arch.heads()],
        "legend": LEGEND.replace("`", ""),
        "marks": _marks(texts),
        "pages": False,  # for heads and tokens
    }


def overview(run: Run) -> JsObject:
    arch = run.arch
    tables_origin = run.about("tables/skip_trigrams")
    examples_origin = run.about("examples/tokens")
    tokens_origin = read_origin(run.data / "tokens/qk.parquet")
    labels = run.table("corpus_stats/frequencies")["token"].tolist()
    prompts = run.table("prompts/summary")
    answers = [*prompts["answer"].dropna(), *prompts["versus"].dropna()]
    return bare_overview(arch, labels + answers) | {
        "pages": True,
        "factors": factors_key(arch, run.factors["digest"]),
        "shard": SHARD_TOKENS,
        "tokens": {"ranking": tokens_origin["ranking"]},
        "described": DESCRIBED,
        "roles": [[role, look.letter, look.colour] for role, look in ROLES.items()],
        "heads": _heads(run),
        "tables": {
            "sources": tables_origin["sources"],
            "top_k": tables_origin["params"]["tables"]["top_k"],
            "ranking": tables_origin["ranking"],
        },
        "examples": {
            "sources": run.table("examples/tokens")["source_id"].unique().tolist(),
            "top_k": min(examples_origin["params"]["examples"]["top_k"], arch.vocab),
        },
        "prompts": summaries(prompts),
        "relations": run.table("relations/pairs")["relation"].unique().tolist(),
        "tasks": run.table("patching/summary")["task"].tolist(),
        "labels": labels,
        "neurons": neurons_overview(run),
    }
