import json

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from typer.testing import CliRunner

from qkov.circuits.vocabulary import Vocabulary
from qkov.commands.main import app
from qkov.inputs.text import text_files
from qkov.models.train import run
from qkov.models.train.data import IGNORED, after_bos, batch, split_text
from qkov.models.train.recipe import Recipe
from qkov.runtime.errors import QkovError
from tests.made_models import ROOT, plain_logits
from tests.projects import run_stages

TEXT = ROOT / "data/corpus"
SIZES = {"vocab": 300, "d_model": 16, "heads": 2, "d_head": 8, "context": 32, "batch": 8}
RECIPE = Recipe(layers=2, steps=30, induction_warmup=6, **SIZES)


@pytest.fixture(autouse=True)
def denormals_afterwards():
    """Training flushes them in the whole process, and the kernels' tests need them."""
    yield
    torch.set_flush_denormal(False)


def train(folder, recipe=RECIPE, stop_at=None):
    def observe(step, *_):
        if step == stop_at:
            raise KeyboardInterrupt

    return run.train(TEXT, folder, recipe, 0, observe)


@pytest.mark.slow
def test_the_command_writes_models_that_the_pipeline_reads(tmp_path):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SIZES.items()]
    flags += ["--steps=60", "--checkpoint-every=30"]
    folder = tmp_path / "models/mine"
    done = CliRunner().invoke(app, ["train", str(TEXT), str(folder), *flags])
    assert done.exit_code == 0, done.output
    assert "step 30: held-out loss" in done.output
    start, early, late = (
        json.loads((f / "training.json").read_text())["held_out_loss"]
        for f in (folder / "checkpoints/step-0", folder / "checkpoints/step-30", folder)
    )
    assert late < early < start

    run_stages(tmp_path, ["fetch", "factor"], {"model.name": "models/mine"})
    tokenizer = Vocabulary.load(tmp_path / "data/factor").tokenizer
    windows = split_text(text_files(TEXT, ""), tokenizer, 32).held_out
    state = load_file(folder / "model.safetensors")
    logits = torch.cat([plain_logits(state, ids.tolist()) for ids in after_bos(windows)])
    assert late == pytest.approx(
        float(cross_entropy(logits, torch.tensor(windows).ravel())), abs=1e-3
    )


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_bytes(tmp_path, monkeypatch):
    train(tmp_path / "whole")
    monkeypatch.setattr(run, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", stop_at=20)
    with pytest.raises(QkovError, match="differs in: seed"):
        train(tmp_path / "broken", Recipe(**vars(RECIPE) | {"seed": 1}))
    train(tmp_path / "broken", stop_at=10)  # which it has passed, unless it starts again
    whole, broken = (
        (tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "broken")
    )
    assert whole == broken
    with pytest.raises(QkovError, match="is not empty"):
        train(tmp_path / "whole")


def test_a_table_s_text_column_can_be_chosen(tmp_path):
    lines = (TEXT / "story.txt").read_text("utf-8").split("\n\n")
    (tmp_path / "a.txt").write_text("".join(f"{line.strip()}\n" for line in lines), "utf-8")
    rows = [{"story": line.strip(), "title": "Some other words"} for line in lines]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SIZES.items()]
    flags += ["--steps=1", "--layers=0"]
    unclear = CliRunner().invoke(app, ["train", str(tmp_path / "a.json"), str(tmp_path / "none")])
    assert "several text columns. Give --column the heading" in str(unclear.exception)
    flags.append("--column=story")
    for ending in ("txt", "json"):
        places = [str(tmp_path / f"a.{ending}"), str(tmp_path / ending)]
        assert CliRunner().invoke(app, ["train", *places, *flags]).exit_code == 0
    for name in ("tokenizer.json", "training.json"):
        assert (tmp_path / "json" / name).read_bytes() == (tmp_path / "txt" / name).read_bytes()


def test_the_warm_up_scores_only_what_induction_can_predict():
    inputs, targets = batch(None, RECIPE, 300, 0)
    assert (targets != IGNORED).sum() > 10
    for row, place in zip(*(targets != IGNORED).nonzero(), strict=True):
        tokens = inputs[row].tolist()
        assert targets[row, place] == tokens[tokens.index(tokens[place]) + 1]


def test_every_bad_flag_is_named():
    with pytest.raises(QkovError, match=r"--steps is 0.*\n--layers is 3"):
        Recipe(layers=3, steps=0)
