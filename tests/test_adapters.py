"""PEFT adapters, from folders, the hub and memory, against peft's own logits."""

import json
import re
import shutil
import sys

import pytest
import torch
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file

from qkov.api import Circuits, QkovError
from qkov.commands.chosen_model import open_model
from qkov.commands.main import main
from qkov.commands.workspace import estimate
from qkov.models.fetch.files import LINKS
from qkov.models.fetch.params import ModelParams
from tests.hub import COMMIT
from tests.made_models import write_huggingface
from tests.test_fetch import hub, hub_in_process  # noqa: F401
from tests.test_in_memory import IDS, assert_as_it_was, assert_same_losses, snapshot
from tests.test_other_models import factor, published

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:peft")]
KINDS = {
    "lora": ("llama", lambda: LoraConfig(target_modules="all-linear")),
    "dora": ("llama", lambda: LoraConfig(target_modules=["v_proj"], use_dora=True)),
    "ia3": ("llama", lambda: IA3Config(target_modules=["v_proj"], feedforward_modules=[])),
    "tied head": ("gpt2", lambda: LoraConfig(target_modules=["c_attn", "lm_head"])),
}


def adapted(base, config=None):
    """Trained far enough that the base model's logits would fail the tests."""
    torch.manual_seed(0)
    model = get_peft_model(published(base), config or KINDS["lora"][1]()).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad * 0.2 * torch.randn_like(weight)
    assert (logits_of(model) - logits_of(published(base))).abs().max() > 0.05
    return model


def logits_of(model):
    return model(input_ids=torch.tensor([IDS])).logits[0, -len(IDS) :]


def name_base(folder, base):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": base}))


@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_gives_peft_s_logits_and_is_left_as_it_was(factored, tmp_path, kind):
    family, config = KINDS[kind]
    model = adapted(factored(family) / "m", config())
    expected = logits_of(model)
    before = snapshot(model.train())
    assert_same_losses(Circuits.from_model(model), expected)
    assert_as_it_was(model, before)
    model.save_pretrained(tmp_path / "adapter")
    assert_same_losses(Circuits.from_model(tmp_path / "adapter"), expected)


def test_a_project_records_and_watches_both_the_adapter_and_its_base(factored, tmp_path):
    base, folder = factored("llama") / "m", tmp_path / "adapter"
    model = adapted(base)
    model.save_pretrained(folder)
    project = factor(tmp_path / "project", folder)
    circuits = Circuits(project)
    assert_same_losses(circuits, logits_of(model))
    assert {"sha256", "base_name", "base_sha256"} <= set(circuits._arch.source)
    watched = {link.readlink() for link in (project / LINKS).iterdir()}
    assert {base / "model.safetensors", folder / "adapter_model.safetensors"} <= watched
    assert sorted(one.name for one in (project / "data").glob(".merging*")) == []

    params = ModelParams(name=str(folder))
    assert not params.differs_from_copy(project)
    name_base(folder, "other")
    assert params.differs_from_copy(project)


def test_a_base_on_the_hub_is_pinned_and_followed(factored, hub_in_process, tmp_path):  # noqa: F811
    base = shutil.copytree(factored("llama") / "m", tmp_path / "base")
    model = adapted(base)
    model.save_pretrained(tmp_path / "adapter")
    name_base(tmp_path / "adapter", "some/base")
    hub_in_process.repos |= {"some/base": base, "some/adapter": tmp_path / "adapter"}
    circuits = Circuits.from_model("some/adapter")
    assert_same_losses(circuits, logits_of(model))
    assert circuits._arch.source["base_commit"] == COMMIT

    newer = write_huggingface(tmp_path / "newer", "llama", num_key_value_heads=2, rms_norm_eps=0.5)
    hub_in_process.revisions["main"] = ("ab" * 20, newer)
    assert_same_losses(Circuits.from_model(tmp_path / "adapter"), logits_of(adapted(newer)))


def test_what_cannot_be_merged_is_refused_by_name(factored, tmp_path):
    base = factored("llama") / "m"
    soft = get_peft_model(
        published(base), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    soft.save_pretrained(tmp_path / "soft")
    with pytest.raises(QkovError, match="'default' cannot be merged: it adds tokens"):
        Circuits.from_model(soft)
    with pytest.raises(QkovError, match="soft is an adapter that cannot be merged: it adds tokens"):
        Circuits.from_model(tmp_path / "soft")

    model, folder = adapted(base), tmp_path / "adapter"
    with pytest.raises(QkovError, match="the PeftModel that holds it"):
        Circuits.from_model(model.get_base_model())
    model.save_pretrained(folder)
    file = folder / "adapter_model.safetensors"
    save_file({f"other.{name}": one.clone() for name, one in load_file(file).items()}, file)
    with pytest.raises(QkovError, match="does not fit its base model"):
        Circuits.from_model(folder)
    name_base(folder, "./gone")
    with pytest.raises(QkovError, match=r"no folder \./gone.*base_model_name_or_path in"):
        Circuits.from_model(folder)


def test_the_command_takes_a_revision(hub_in_process, monkeypatch, capsys):  # noqa: F811
    def explain(*options):
        monkeypatch.setattr(sys, "argv", ["qkov", "explain", "the cat", "--no-trace", *options])
        with pytest.raises(SystemExit) as stopped:
            main()
        return f"{stopped.value.code} {capsys.readouterr().err}"

    assert "--revision: some/model has no revision 'v2'" in explain(
        "--model", "some/model", "--revision", "v2"
    )
    assert "Give its id as --model" in explain("--revision", "v2")


def test_a_base_with_more_layers_than_its_config_is_refused(factored, tmp_path):
    base = shutil.copytree(factored("llama") / "m", tmp_path / "base")
    config = base / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 1}))
    adapted(base).save_pretrained(tmp_path / "adapter")
    with pytest.raises(QkovError, match=r"has model\.layers\.1\..*its config does not give"):
        Circuits.from_model(tmp_path / "adapter")


def test_the_size_is_said_before_the_download_and_not_after(
    factored,
    hub_in_process,  # noqa: F811
    tmp_path,
    capsys,
    monkeypatch,
):
    server = hub_in_process
    server.repos["some/base"] = factored("llama") / "m"
    adapted(server.repos["some/base"]).save_pretrained(tmp_path / "adapter")
    name_base(tmp_path / "adapter", "some/base")
    server.repos["some/adapter"] = tmp_path / "adapter"
    monkeypatch.setattr(estimate, "EXPLAINING_MEMORY_PER_WEIGHT", 1e5)
    said = estimate.before_download("some/adapter", "main")
    weights = published(server.repos["some/base"]).num_parameters()
    memory = float(re.search(r"roughly ([\d.]+) GB of memory and [\d.]+ GB of disk", said)[1])
    assert memory * 1e9 - estimate.LIBRARIES_MEMORY == pytest.approx(1e5 * weights, rel=0.03)
    assert {name for _, name in server.downloads} == {"adapter_config.json", "config.json"}
    for is_said in (True, False):
        open_model("some/adapter")
        assert ("GB of memory" in capsys.readouterr().err) == is_said
