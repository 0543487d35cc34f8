"""Every mistake in params.yaml that can be found without loading or downloading a model."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from qkov.analyses.patching.tasks import encode_task
from qkov.analyses.prompts import params as prompts
from qkov.catalogue import sections
from qkov.commands.workspace.estimate import Shape, estimate, read_shape
from qkov.core.architecture import FACTORS, Architecture
from qkov.core.errors import QkovError
from qkov.core.heads import choose_heads
from qkov.core.params import PARAMS, parse_section, read_yaml
from qkov.core.text import read_blocks, read_text
from qkov.core.vocabulary import Vocabulary, check_k
from qkov.models.fetch import params as model
from qkov.models.fetch.files import LINKS
from qkov.models.fetch.hub import cached_snapshot
from qkov.models.fetch.layout import read_json, resolve_alias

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


def _model_folder(chosen: model.ModelParams) -> Path:
    folder = Path(chosen.name).expanduser()
    if not folder.is_dir():
        if chosen.name.startswith(("models/", ".", "/", "~")):
            close = get_close_matches(
                chosen.name, [f.parent.as_posix() for f in Path().glob("models/*/config.json")], n=1
            )
            hint = f"Did you mean {close[0]}?" if close else "Give a model's folder, or a hub id."
            raise QkovError(f"{PARAMS}: model.name: there is no folder {chosen.name}. {hint}")
        folder = cached_snapshot(resolve_alias(chosen.name), chosen.revision)
    return folder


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
    if not all(file.is_file() for file in (*copies, FACTORS / "weights.json")):
        return False
    own = [copy for copy in copies if (folder / copy.name).is_file()]
    same = all(copy.read_bytes() == (folder / copy.name).read_bytes() for copy in own)
    return same and Architecture.load().source == read_json(Path("data/model/source.json"))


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


def check_project() -> Findings:
    found, shape, heads, size = Findings(), None, 0, 0
    params = _sections(found)
    if not all(link.exists() for link in LINKS.glob("*")):  # DVC stops at a broken link
        shutil.rmtree(LINKS)
    with found.noting():
        for file in params["corpus"].files() if "corpus" in params else ():
            size += file.stat().st_size
            with found.noting():
                next(read_blocks(file), None)
    with found.noting():
        params["tasks"] = params["patching"].tasks() if "patching" in params else []
    if "relations" in params:
        with found.noting():
            params["relations"].relations()
    if "model" in params:
        with found.noting():
            config = _model_folder(params["model"]) / "config.json"
            if config.is_file() and (shape := read_shape(config)):
                heads = _against_shape(params, shape, found)
                if _factors_are_current(config.parent):
                    _against_tokenizer(params, found)
    if not found.mistakes:
        unknown = (
            "The model is not here yet, so heads and sizes are not checked. `dvc repro fetch` "
            "gets it."
        )
        found.notes.append(estimate(shape, params, heads, size) if shape else unknown)
    return found
