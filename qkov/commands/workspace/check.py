"""Every mistake in params.yaml that can be found without a model's weights.

If there is none, the notes go on to the run's size, the results so far, and the inputs that others
would not get.
"""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypedDict, cast

from qkov import catalogue
from qkov.analyses.bugs.params import BugsParams
from qkov.analyses.corpus.params import CorpusParams
from qkov.analyses.eigen.params import EigenParams
from qkov.analyses.factor.params import FactorParams
from qkov.analyses.patching.params import PatchingParams
from qkov.analyses.prompts.params import PromptsParams, check_size
from qkov.analyses.relations.params import RelationsParams
from qkov.analyses.tables.params import TablesParams
from qkov.circuits.architecture import FACTORS, Architecture
from qkov.circuits.components import choose_heads
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary, check_k
from qkov.commands.workspace.estimate import Shape, config_file, read_shape, rough_size, shortfalls
from qkov.freshness import stale_results
from qkov.inputs.tasks import Task, encode_task
from qkov.inputs.text import read_text
from qkov.measures.description import load_description
from qkov.models.fetch.files import LINKS, local_folder
from qkov.models.fetch.layout import model_files
from qkov.models.fetch.params import ModelParams
from qkov.models.fetch.refusals import refusal
from qkov.params.reading import PARAMS, parse_section, read_yaml
from qkov.report.privacy import TRACKED, TRACKED_OR_NEW, lacked_by_git
from qkov.runtime.errors import QkovError
from qkov.store.parquet import DATA, read_origin
from qkov.store.stored import read_json

SECTIONS = catalogue.sections()
FETCHED = DATA / "model"
MOST_NOTES_PER_TASK = 5


class Params(TypedDict, total=False):
    """The sections that are checked against files or the model. One with a mistake is absent."""

    model: ModelParams
    factor: FactorParams
    corpus: CorpusParams
    tables: TablesParams
    eigen: EigenParams
    prompts: PromptsParams
    bugs: BugsParams
    patching: PatchingParams
    relations: RelationsParams


@dataclass
class Findings:
    """A mistake would stop the run. A note would not."""

    mistakes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """An error ends this block alone, and becomes a mistake."""
        try:
            yield
        except QkovError as error:
            self.mistakes += str(error).splitlines()


def _check_section_names(document: dict[str, Any], findings: Findings) -> None:
    """A misspelt section gains its right name in `document`, so that its keys are checked too."""
    for name in document.keys() - SECTIONS.keys():
        missing = SECTIONS.keys() - document.keys()
        close = get_close_matches(str(name).lower(), missing, n=1)
        if close:
            findings.mistakes.append(f"{PARAMS}: {name} is not a section. Did you mean {close[0]}?")
            document[close[0]] = document[name]
        else:
            findings.notes.append(f"{PARAMS}: no stage of qkov reads the section {name}.")


def _read_params(findings: Findings) -> Params:
    document = read_yaml()
    _check_section_names(document, findings)
    params = {}
    for name, schema in SECTIONS.items():
        with findings.collecting():
            params[name] = parse_section(document, name, schema)
    if "${" in read_text(PARAMS):
        findings.notes.append(
            f"{PARAMS} has ${{...}}, which `dvc exp run -S` expands. Edit the file instead."
        )
    return cast(Params, params)


def _clear_broken_links() -> None:
    """Those to a local model that has gone. DVC would stop at them."""
    if not all(link.exists() for link in LINKS.glob("*")):
        shutil.rmtree(LINKS)


def _read_inputs(params: Params, findings: Findings) -> list[Task]:
    """Read the corpus, tasks and pairs for their errors. The tasks are checked further."""
    tasks = []
    if "corpus" in params:
        with findings.collecting():
            params["corpus"].size()
    if "patching" in params:
        with findings.collecting():
            tasks = params["patching"].tasks()
    if "relations" in params:
        with findings.collecting():
            params["relations"].relations()
    return tasks


def _missing_files(name: str) -> list[str]:
    """A note, since a folder with a config alone serves to tell a model's sizes."""
    try:
        if folder := local_folder(name):
            model_files(name, [file.name for file in folder.iterdir()], folder.joinpath)
    except QkovError as error:
        return [f"With the folder as it is now, `fetch` would stop: {error}"]
    return []


def _table_rows(tables: TablesParams, shape: Shape) -> int:
    """It fails on a head that the model lacks, and on more rows than the limit."""
    heads = choose_heads(tables.heads, shape.layers, shape.heads, f"{PARAMS}: tables.heads")
    return tables.rows(len(heads), shape.vocab)


def _check_against_shape(params: Params, shape: Shape, findings: Findings) -> None:
    if "tables" in params:
        with findings.collecting():
            check_k(params["tables"].top_k, shape.vocab, f"{PARAMS}: tables.top_k")
        with findings.collecting():
            _table_rows(params["tables"], shape)
    if "eigen" in params:
        with findings.collecting():
            check_k(params["eigen"].self_k, shape.vocab, f"{PARAMS}: eigen.self_k")
    if "factor" in params:
        with findings.collecting():
            params["factor"].by_layer(shape.layers, shape.attention_only)
    if "bugs" in params:
        for name, case in params["bugs"].cases.items():
            if case.head != "auto":
                key = f"{PARAMS}: bugs.cases.{name}.head"
                with findings.collecting():
                    choose_heads(case.head, shape.layers, shape.heads, key)


def _factors_are_current(model_folder: Path) -> bool:
    """Whether the stored tokenizer and context are those of the model in this folder."""
    with suppress(QkovError, OSError):
        for name in ("config.json", "tokenizer.json"):
            original = model_folder / name
            if original.is_file() and original.read_bytes() != (FETCHED / name).read_bytes():
                return False
        Vocabulary.load(FACTORS)  # which fails if it is damaged
        return Architecture.load().source == read_json(FETCHED / "source.json")
    return False


def _check_against_tokenizer(params: Params, tasks: list[Task], findings: Findings) -> None:
    arch = Architecture.load()
    vocabulary = Vocabulary.load(FACTORS)
    if "tables" in params and isinstance(params["tables"].sources, list):
        for source in params["tables"].sources:
            with findings.collecting():
                vocabulary.one(source, f"{PARAMS}: tables.sources")
    if "prompts" in params:
        prompts = []
        for name, prompt in params["prompts"].root.items():
            with findings.collecting():
                prompts.append(prompt.encode(name, vocabulary, arch.context))
        with findings.collecting():
            check_size(prompts, len(arch.heads()))
    if "bugs" in params and arch.n_layers:
        for name, case in params["bugs"].cases.items():
            with findings.collecting():
                case.encode(name, vocabulary, arch.context)
    for task in tasks:
        if task.wanted is None:  # templates have spare rows, so a bad one does no harm
            _, problems = encode_task(task, vocabulary, arch.context)
            for problem in problems[:MOST_NOTES_PER_TASK]:
                findings.notes.append(f"{problem['place']}: {problem['problem']}")


def _check_against_model(params: Params, tasks: list[Task], findings: Findings) -> Shape | None:
    """As far as the model is at hand: its config, and its tokenizer once `factor` has run."""
    name = params["model"].name
    file = config_file(name, params["model"].revision)
    if file is None:
        findings.notes.append(
            f"The sizes of {name} are not known yet, so heads and costs are not checked. "
            "`dvc repro fetch` gets it, or says why it cannot."
        )
        return None
    config = read_json(file)
    if reason := refusal(config):
        raise QkovError(f"{PARAMS}: model.name: {name} {reason}. See docs/models.md.")
    findings.notes += _missing_files(name)
    shape = read_shape(config)
    _check_against_shape(params, shape, findings)
    if _factors_are_current(file.parent):
        _check_against_tokenizer(params, tasks, findings)
    return shape


def _damaged_outputs() -> list[str]:
    """A note for each output that cannot be opened, of the stages that have run."""
    damage = Findings()
    with damage.collecting():
        load_description(numpy=True)
    for table in catalogue.tables():
        file = DATA / f"{table.name}.parquet"
        if file.parent.is_dir():
            with damage.collecting():
                read_origin(file)
    if FACTORS.is_dir():
        with damage.collecting():
            Factors.load(numpy=True)
    return damage.mistakes


def _check_results(params: Params, findings: Findings) -> None:
    """What `dvc repro` will put right by itself is a note, and no mistake."""
    for stale, is_cached in stale_results():
        messages = findings.mistakes if is_cached else findings.notes
        messages.append(stale.message(is_cached))
    findings.notes += _damaged_outputs()
    for path in _input_paths(params):
        findings.notes += _git_notes(path)


def _input_paths(params: Params) -> list[str]:
    """The first may be a hub id instead."""
    return [
        params["model"].name,
        params["corpus"].path,
        params["patching"].path,
        params["relations"].path,
    ]


def _first_unshared(path: str) -> str:
    """The first file there that neither git nor DVC tracks, hidden ones aside, or nothing."""
    is_in_dvc = Path(f"{path.rstrip('/')}.dvc").exists()
    if is_in_dvc or not Path(path).exists() or not shutil.which("git"):
        return ""
    command = ["git", "--literal-pathspecs", "ls-files", "--others", "-z", "--exclude=.*"]
    listing = subprocess.run([*command, "--", path], capture_output=True).stdout
    first, _, _ = listing.partition(b"\0")
    return first.decode(errors="replace")


def _git_notes(path: str) -> list[str]:
    """A file that git ignores is private, so nothing advises adding it."""
    file = _first_unshared(path)
    if not file:
        return []
    harm = "so a clone, and `dvc exp run --queue` or `--temp`, would run without it"
    if ignored := lacked_by_git(Path(path), TRACKED_OR_NEW):
        return [
            f"{ignored[0]} stays out of git, {harm}. docs/sharing.md says which results hold "
            "its text."
        ]
    return [
        f"{file} is not in git, {harm}. Add {path} to git. Or, if it is private, list it in "
        ".gitignore."
    ]


def inputs_outside_git() -> list[Path]:
    """The files of the corpus, the tasks, the pairs and a local model that git does not track."""
    findings = Findings()
    params = _read_params(findings)
    if findings.mistakes:
        raise QkovError("\n".join(findings.mistakes))
    paths = (Path(path).expanduser() for path in _input_paths(params))
    return [file for path in paths for file in lacked_by_git(path, TRACKED)]


def check_project() -> Findings:
    findings = Findings()
    params = _read_params(findings)
    _clear_broken_links()
    tasks = _read_inputs(params, findings)
    shape = None
    if "model" in params:
        with findings.collecting():
            shape = _check_against_model(params, tasks, findings)
    if findings.mistakes:
        return findings

    if shape:
        size = rough_size(shape.weights, _table_rows(params["tables"], shape))
        findings.notes += [size.summary, *shortfalls(size)]
    _check_results(params, findings)
    return findings
