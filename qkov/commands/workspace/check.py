"""Every mistake in params.yaml that can be found without a model's weights."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from qkov.analyses.prompts import params as prompts
from qkov.catalogue import sections
from qkov.circuits.architecture import FACTORS, Architecture
from qkov.circuits.components import choose_heads
from qkov.circuits.vocabulary import Vocabulary, check_k
from qkov.commands.workspace.estimate import estimate, forecast, shortfalls
from qkov.commands.workspace.outputs import damaged_outputs, unshared_inputs
from qkov.commands.workspace.shape import Shape, read_shape
from qkov.freshness import stale_results
from qkov.inputs.tasks import encode_task
from qkov.inputs.text import read_text
from qkov.models.fetch import params as model
from qkov.models.fetch.files import LINKS, local_folder
from qkov.models.fetch.hub import cached_snapshot, peek_config
from qkov.models.fetch.layout import resolve_alias
from qkov.models.fetch.refusals import refusal
from qkov.params.reading import PARAMS, parse_section, read_yaml
from qkov.runtime.errors import QkovError
from qkov.store.stored import read_json

SECTIONS = sections()


@dataclass
class Findings:
    mistakes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except QkovError as error:
            self.mistakes += str(error).splitlines()


def _sections(found: Findings) -> dict[str, Any]:
    document, params = read_yaml(), {}
    for name in document.keys() - SECTIONS.keys():
        if close := get_close_matches(str(name).lower(), SECTIONS.keys() - document.keys(), n=1):
            found.mistakes.append(f"{PARAMS}: {name} is not a section. Did you mean {close[0]}?")
            document[close[0]] = document[name]
        else:
            found.notes.append(f"{PARAMS}: no stage of qkov reads the section {name}.")
    for name, schema in SECTIONS.items():
        with found.noting():
            params[name] = parse_section(document, name, schema)
    if "tables" in params and "ranking" not in (document["tables"] or {}):  # dvc.yaml names it
        found.mistakes.append(f"{PARAMS}: tables.ranking is missing. Add `ranking: auto`.")
    if "${" in read_text(PARAMS):
        found.notes.append(
            f"{PARAMS} has ${{...}}, which `dvc exp run -S` expands. Edit the file instead."
        )
    return params


def _config_file(chosen: model.ModelParams) -> Path:
    if folder := local_folder(chosen.name):
        return folder / "config.json"
    repo = resolve_alias(chosen.name)
    cached = cached_snapshot(repo, chosen.revision) / "config.json"
    return cached if cached.is_file() else peek_config(repo, chosen.revision) or cached


def _against_shape(params: dict[str, Any], shape: Shape, found: Findings) -> int:
    """Returns how many heads the tables will have."""
    count = shape.layers * shape.heads
    for section, key in (("tables", "top_k"), ("eigen", "self_k")):
        if section in params:
            with found.noting():
                check_k(getattr(params[section], key), shape.vocab, f"{PARAMS}: {section}.{key}")
    if "factor" in params:
        with found.noting():
            params["factor"].by_layer(shape.layers, shape.attention_only)
    if "tables" in params:
        with found.noting():
            count = len(
                choose_heads(
                    params["tables"].heads, shape.layers, shape.heads, f"{PARAMS}: tables.heads"
                )
            )
            params["tables"].rows(count, shape.vocab)
    for name, case in params["bugs"].cases.items() if "bugs" in params else ():
        if case.head != "auto":
            with found.noting():
                choose_heads(
                    case.head, shape.layers, shape.heads, f"{PARAMS}: bugs.cases.{name}.head"
                )
    return count


def _factors_are_current(folder: Path) -> bool:
    """Whether the stored tokenizer and context are those of the model in this folder."""
    copies = [Path("data/model", name) for name in ("config.json", "tokenizer.json")]
    own = [copy for copy in copies if (folder / copy.name).is_file()]
    with suppress(QkovError, OSError):
        same = all(copy.read_bytes() == (folder / copy.name).read_bytes() for copy in own)
        source = read_json(Path("data/model/source.json"))
        return same and Architecture.load().source == source and bool(Vocabulary.load(FACTORS))
    return False


def _against_tokenizer(params: dict[str, Any], found: Findings) -> None:
    arch, vocabulary, encoded = Architecture.load(), Vocabulary.load(FACTORS), []
    sources = getattr(params.get("tables"), "sources", None)
    for text in sources if isinstance(sources, list) else ():
        with found.noting():
            vocabulary.one(text, f"{PARAMS}: tables.sources")
    for name, prompt in params["prompts"].root.items() if "prompts" in params else ():
        with found.noting():
            encoded.append(prompt.encode(name, vocabulary, arch.context))
    for task in params.get("tasks", ()):
        problems = encode_task(task, vocabulary, arch.context)[1]
        found.notes += [f"{x['place']}: {x['problem']}" for x in problems[:5] if not task.wanted]
    with found.noting():
        prompts.check_size(encoded, len(arch.heads()))
    for name, case in params["bugs"].cases.items() if "bugs" in params and arch.n_layers else ():
        with found.noting():
            case.encode(name, vocabulary, arch.context)


def _against_model(params: dict[str, Any], corpus_size: int, found: Findings) -> None:
    file, name = _config_file(params["model"]), params["model"].name
    config = read_json(file) if file.is_file() else {}
    if "model_type" in config and (reason := refusal(config)):
        raise QkovError(f"{PARAMS}: model.name: {name} {reason}. See docs/models.md.")
    if not (shape := read_shape(config)):
        found.notes.append(
            f"The sizes of {name} are not known yet, so heads and costs are not checked. "
            "`dvc repro fetch` gets it, or says why it cannot."
        )
        return
    heads = _against_shape(params, shape, found)
    if has_run := _factors_are_current(file.parent):
        _against_tokenizer(params, found)
    if not found.mistakes:
        cost = estimate(shape, params, heads, corpus_size)
        found.mistakes += shortfalls(cost, has_run)
        found.notes.append(forecast(cost))


def check_project() -> Findings:
    """What `dvc repro` will put right by itself is a note, and no mistake."""
    found, corpus_size = Findings(), 0
    params = _sections(found)
    if not all(link.exists() for link in LINKS.glob("*")):  # DVC stops at a broken link
        shutil.rmtree(LINKS)
    with found.noting():
        corpus_size = params["corpus"].size() if "corpus" in params else 0
    with found.noting():
        params["tasks"] = params["patching"].tasks() if "patching" in params else []
    with found.noting():
        if "relations" in params:
            params["relations"].relations()
    with found.noting():
        if "model" in params:
            _against_model(params, corpus_size, found)
    if not found.mistakes:
        for stale, is_cached in stale_results():
            (found.mistakes if is_cached else found.notes).append(stale.message(is_cached))
        inputs = [params[name].path for name in ("corpus", "patching", "relations")]
        found.notes += [*damaged_outputs(), *unshared_inputs([params["model"].name, *inputs])]
    return found
