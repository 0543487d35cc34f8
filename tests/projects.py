"""Projects for tests: stages called in this process, and the real DVC in a copy of the code."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
from ruamel.yaml import YAML

from qkov.catalogue import sections
from qkov.params.reading import read_yaml
from qkov.report import gallery
from qkov.shipped import SAMPLES
from tests.made_models import ROOT

PIPELINE = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
STAGES = list(PIPELINE)
FIRST_ON_PATH = []  # the `warm` fixture's folder, while a test uses it
SMALL = {"corpus.run_tokens": 1024, "tables.sources": 200, "describe.sampled_tokens": 256}
SMALL |= {"patching.rows": 6, "graph.rows": 18, "graph.steps": 4, "graph.edges": 12}
# For runs that show that every stage works, and whose amounts no test reads.
BRIEF = {"patching.rows": 4, "patching.budget": 8, "patching.edges": 4, "graph.steps": 2}
BRIEF |= {"bugs.found": 2, "bugs.words": 100, "paths.windows": 4, "describe.ablations": 2}
BRIEF |= {"induction.sequences": 2, "induction.ablations": 2}
# One has an answer and a contrast, and the other a rival.
TWO_PROMPTS = {
    name: read_yaml(ROOT / "params.yaml")["prompts"][name] for name in ("ralph", "agreement")
}


def set_params(folder, changes):
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    for key, value in changes.items():
        *parents, last = key.split(".")
        place = params
        for parent in parents:
            place = place[parent]
        place[last] = value
    yaml.dump(params, folder / "params.yaml")


def params_of(section, **changes):
    """A section of the shipped params.yaml, as a stage gets it."""
    values = read_yaml(ROOT / "params.yaml")[section] | changes
    return sections()[section].model_validate(values)


def shipped_prompts(*traced):
    """All those of params.yaml, of which only these are traced."""
    prompts = read_yaml(ROOT / "params.yaml")["prompts"]
    return {name: prompt | {"trace": name in traced} for name, prompt in prompts.items()}


def copy_samples(folder):
    """With fewer rows in each task, which is most of what a small model spends on them."""
    for name in SAMPLES.values():
        shutil.copytree(ROOT / name, folder / name, dirs_exist_ok=True)
    for task in folder.glob("data/tasks/*.yaml"):
        task.write_text(task.read_text("utf-8").replace("rows: 144", "rows: 4"), "utf-8")


def run_stages(folder, stages=STAGES, changes=None):
    """Each stage's own entry point, without the cost of starting Python for it."""
    if not (folder / "params.yaml").exists():
        copy_samples(folder)
        shutil.copy(ROOT / "params.yaml", folder)
        changes = {"model.name": "gpt2", "prompts": deepcopy(TWO_PROMPTS)} | (changes or {})
    if changes:
        set_params(folder, changes)
    with chdir(folder):
        for stage in stages:
            runpy.run_path(str(ROOT / f"stages/{stage}.py"), run_name="__main__")
    return folder


@contextmanager
def figures_unpainted():
    """Figures are still made from their tables, but not laid out or turned into pixels.

    That takes as long as all of a small model's stages, and other tests do it for every figure.
    """
    stamp = b"qkov-figure " + b"0" * gallery.DIGEST_LETTERS  # so that the next report replaces it
    with patch.multiple(gallery, _fix_layout=lambda _: None, _png=lambda *_: stamp):
        yield


def table(folder, name):
    return pd.read_parquet(folder / f"data/{name}.parquet")


def collect(results):
    """An analysis's tables in memory, by name."""
    parts = {}
    for rows in results:
        parts.setdefault(rows.table.name, []).append(rows.data)
    return {name: pa.concat_tables(pieces).to_pandas() for name, pieces in parts.items()}


def by_head(folder, name):
    rows = table(folder, name)
    return rows.set_index("L" + rows["layer"].astype(str) + "H" + rows["head"].astype(str))


def environment(**extra):
    env = {
        k: v for k, v in os.environ.items() if k not in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH")
    }
    env["PATH"] = os.pathsep.join([*FIRST_ON_PATH, str(Path(sys.executable).parent), env["PATH"]])
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "qkov tests", f"GIT_{role}_EMAIL": "tests@example.org"}
    return env | {"DVC_NO_ANALYTICS": "1", "COLUMNS": "200"} | extra


def call(folder, *command, check=True, **env):
    options = {"cwd": folder, "env": environment(**env), "encoding": "utf-8"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    assert not check or done.returncode == 0, done.stdout
    return done


def call_script(folder, script, place, *arguments, **env):
    """It is saved in `place` and run as a module, which the `warm` fixture starts quickly."""
    (place / "script.py").write_text(script)
    path = os.pathsep.join(filter(None, [str(place), env.pop("PYTHONPATH", "")]))
    return call(folder, "python", "-m", "script", *arguments, PYTHONPATH=path, **env)


def stages_run(output):
    return set(re.findall(r"Running stage '(\w+)'", output))


def repro(folder):
    return stages_run(call(folder, "dvc", "repro").stdout)


def copy_code(folder):
    copy_samples(folder)
    for name in ("qkov", "stages"):
        shutil.copytree(ROOT / name, folder / name)
    (folder / ".dvc").mkdir()
    for name in (
        "dvc.yaml",
        "params.yaml",
        ".gitignore",
        ".dvcignore",
        ".dvc/config",
        ".dvc/.gitignore",
    ):
        shutil.copy(ROOT / name, folder / name)


def outputs(folder):
    """The bytes of everything that the pipeline wrote."""
    files = [*(folder / "data").glob("[!.]*/**/*"), *(folder / "reports").rglob("*")]
    return {f.relative_to(folder).as_posix(): f.read_bytes() for f in files if f.is_file()}


def recipe(page):
    """The commands in the sh blocks of a page of the docs."""
    blocks = re.findall(
        r"```sh\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.DOTALL
    )
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [command for line in lines if (command := shlex.split(line, comments=True))]
