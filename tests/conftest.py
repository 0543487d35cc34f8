import gc
import os
import shutil
from functools import cache
from unittest.mock import patch

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

import stages  # noqa: F401  (for its settings of the collector, which speed up the imports below)
from qkov.analyses.neurons.survey import Survey
from qkov.measures.neurons import SURVEY
from qkov.models.run.model import Model
from qkov.params import reading
from tests import projects
from tests.browsing import browser, page, playwright, site, visit  # noqa: F401
from tests.made_models import CHAT_TEMPLATE, FAMILIES, ROOT, write_huggingface, write_legacy
from tests.projects import (
    BRIEF,
    SMALL,
    STAGES,
    TWO_PROMPTS,
    call,
    copy_code,
    figures_unpainted,
    repro,
    run_stages,
    set_params,
    shipped_prompts,
)
from tests.warm import start_warm_commands

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
reading._parsed = cache(reading._parsed.__wrapped__)  # most tests read the same few files

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("QKOV_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Build a folder once for all workers."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def build(name, fill):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                shutil.rmtree(base / name, ignore_errors=True)
                (base / name).mkdir()
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return build


@pytest.fixture(scope="session")
def small(once):
    """Every stage's outputs for a random two-layer attention-only model. Read only."""

    def fill(folder):
        write_legacy(folder / "models/small")
        prompts = shipped_prompts(*TWO_PROMPTS)
        run_stages(folder, changes=SMALL | {"model.name": "models/small", "prompts": prompts})

    return once("small", fill)


@pytest.fixture
def scratch(small, tmp_path):
    """A copy of `small` to change."""
    return shutil.copytree(small, tmp_path / "scratch")


@pytest.fixture(scope="session")
def factored(once):
    """The factors of a random model of any family, with its files in m/. Read only."""

    def build(family):
        def fill(folder):
            files = write_huggingface(folder / "m", family, **FAMILIES[family])
            run_stages(folder, ["fetch", "factor"], SMALL | {"model.name": str(files)})

        return once(f"factored-{family}", fill)

    return build


@pytest.fixture(scope="session")
def chatting(once):
    """The factors and means of a random model with a chat template. Read only."""

    def fill(folder):
        files = write_huggingface(folder / "m", "llama")
        (files / "chat_template.jinja").write_text(CHAT_TEMPLATE)
        run_stages(folder, ["fetch", "factor", "corpus"], SMALL | {"model.name": str(files)})

    return once("chatting", fill)


@pytest.fixture(scope="session")
def made(factored):
    """That model as qkov runs it, and as transformers does. Read only."""
    from tests.test_other_models import published

    @cache
    def load(family):
        folder = factored(family)
        return Model.load(folder / "data/factor"), published(folder / "m")

    return load


@pytest.fixture(scope="session")
def reproduced(once, warm_folder):
    """A git repository in which the real `dvc repro` has run. Read only."""

    def fill(folder):
        copy_code(folder)
        write_legacy(folder / "models/small")
        prompts = {"one": {"text": "the cat and the", "answer": " cat"}}
        set_params(folder, SMALL | {"model.name": "models/small", "prompts": prompts})
        call(folder, "git", "init", "-b", "main")
        with patch.object(projects, "FIRST_ON_PATH", [warm_folder]):
            assert repro(folder) == set(STAGES)
        call(folder, "git", "add", "-A")
        call(folder, "git", "commit", "-m", "Run the pipeline")

    return once("reproduced", fill)


@pytest.fixture(scope="session")
def warm_folder(once):
    """One server answers all the workers."""
    owner = os.getppid() if "PYTEST_XDIST_WORKER" in os.environ else os.getpid()

    def start(folder):
        (folder / "commands").symlink_to(start_warm_commands(projects.environment(), owner))

    return str((once("warm", start) / "commands").resolve())


@pytest.fixture
def warm(warm_folder, monkeypatch):
    """`dvc`, `qkov` and `python -m` start with their libraries imported."""
    monkeypatch.setattr(projects, "FIRST_ON_PATH", [warm_folder])


@pytest.fixture
def project(reproduced, warm, tmp_path):
    """A copy of `reproduced` to change, in a folder whose name has spaces and accents."""
    return shutil.copytree(reproduced, tmp_path / "mon projet été", symlinks=True)


@pytest.fixture(scope="session")
def gpt2(once):
    """GPT-2 small's factors. Tests run the further stages that they need."""

    def fill(folder):
        run_stages(folder, ["fetch", "factor"])
        # A survey of no layers, so that no explanation waits for one of the sample corpus.
        Survey(torch.zeros(0, 0), torch.zeros(0), {}).save(folder / SURVEY)

    return once("gpt2", fill)


@pytest.fixture(scope="session")
def tiny(once):
    """The outputs for a model that ships, by its number of layers. Read only."""

    def build(layers):
        changes = {"model.name": str(ROOT / f"models/tiny-{layers}l")}
        changes |= {"patching.rows": 6, "graph.rows": 6}  # all of `repetition`
        if layers < 2:  # of whose tasks, bugs and own text no test reads anything
            changes |= BRIEF | {"describe.sampled_tokens": 0, "describe.tokens": 4096}
            changes |= {"paths.windows": 8}
        # test_workspace.py makes tiny-1l's report.
        needed = [stage for stage in STAGES if (stage, layers) != ("report", 1)]
        return once(f"tiny-{layers}l", lambda folder: run_stages(folder, needed, changes))

    return build


@pytest.fixture(scope="session")
def traced(once, tiny):
    """tiny-2l's outputs for a prompt with a story, one with none, and one that is not traced."""

    def fill(folder):
        text = {"text": "law fire horse stone tree gold law fire horse"}
        prompts = {"a": text | {"word": "stone"}, "idle": text | {"word": "tree"}}
        prompts["plain"] = text | {"trace": False}
        shutil.copytree(tiny(2), folder, dirs_exist_ok=True)
        run_stages(folder, ["prompts", "report", "explorer"], {"prompts": prompts})

    return once("traced", fill)


@pytest.fixture(scope="session")
def with_neurons(once, factored):
    """Every stage's outputs for a random model of GPT-2's kind. Read only."""

    def fill(folder):
        shutil.copytree(factored("gpt2"), folder, dirs_exist_ok=True)
        prompts = {"a": {"text": "The king rode to the old stone house"}}
        changes = BRIEF | {"corpus.run_tokens": 1536, "prompts": prompts}
        with figures_unpainted():
            run_stages(folder, STAGES[STAGES.index("corpus") :], changes)

    return once("with-neurons", fill)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk torch's and transformers' objects again


COSTLY_FIXTURES = {"warm_folder", "gpt2", "tiny", "browser"}
# The first three build `reproduced`, `gpt2` and `tiny` side by side.
SLOWEST = ("caching", "explain_gpt2", "said", "workspace", "sweep", "serve", "fetch", "gpt2")
SLOWEST += ("compare_experiments", "device", "faults", "releases", "freshness", "families")


@pytest.hookimpl(tryfirst=True)  # before -m chooses by the marks
def pytest_collection_modifyitems(items):
    """Slow files go first, or one worker would still be on one when the other has finished."""
    for item in items:
        if COSTLY_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    places = {f"test_{name}.py": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))
