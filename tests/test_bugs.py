"""A hand-built model with a planted bug: one head for "keep ... in mind" and "keep ... at bay"."""

import shutil

import pytest
import torch

from tests.made_models import VOCAB, legacy_state, write_legacy, write_tokenizer
from tests.projects import SMALL, run_stages, table

# Words that are one token in the tests' small vocabulary stand in for the article's.
KEEP, IN, AT, MIND, BAY = " with", " in", " on", " the", " and"
D_MODEL = 16


def planted(tokenizer, bigram):
    """Each of KEEP, IN and AT has a direction of its own, and all other tokens share one."""
    keep, in_, at, mind, bay = (tokenizer.encode(word).ids[0] for word in (KEEP, IN, AT, MIND, BAY))
    state = legacy_state(layers=1, heads=2, d_model=D_MODEL, d_head=2)
    for name, tensor in state.items():
        if tensor.is_floating_point() and tensor.ndim:
            tensor.fill_(float(name.endswith(".w")))
    axes = (torch.eye(D_MODEL)[::2] - torch.eye(D_MODEL)[1::2]) * 8**0.5  # centred, with variance 1
    read = axes / D_MODEL
    state["embed.W_E"][:] = axes[0]
    state["embed.W_E"][[keep, in_, at]] = axes[1:4]
    state["blocks.0.attn.W_Q"][1, :, 0] = 4 * (read[2] + read[3])
    state["blocks.0.attn.W_K"][1, :, 0] = 4 * read[1]
    state["blocks.0.attn.W_V"][1, :, 0] = read[1]
    state["blocks.0.attn.W_O"][1, 0] = 0.5 * axes[4]
    state["unembed.W_U"][:, mind] = bigram * (read[2] - read[3]) + 12 * read[4]
    state["unembed.W_U"][:, bay] = bigram * (read[3] - read[2]) + 18 * read[4]
    return state


def run(folder, bigram):
    model = folder / "model"
    write_legacy(model, planted(write_tokenizer(model), bigram))
    case = {
        "source": KEEP,
        "first": {"text": f"one{KEEP} this{IN}", "answer": MIND},
        "second": {"text": f"one{KEEP} those dogs{AT}", "answer": BAY},
    }
    changes = SMALL | {"model.name": str(model), "bugs.cases": {"planted": case}}
    return run_stages(folder, ["fetch", "factor", "corpus", "bugs"], changes)


@pytest.mark.parametrize(("bigram", "reaches"), [(2, True), (12, False)])
def test_the_planted_bug_is_found_and_a_strong_bigram_table_hides_it(tmp_path, bigram, reaches):
    top = table(run(tmp_path, bigram), "bugs/found").query("rank == 1")
    found = set(zip(top["head"], top["source"], top["dest"], top["out"], top["wrong"], strict=True))
    assert found == {(1, KEEP, IN, MIND, BAY), (1, KEEP, AT, BAY, MIND)}
    assert top["reaches_output"].any() == reaches


def test_the_named_case(tmp_path):
    rows = table(run(tmp_path, 12), "bugs/named")
    assert set(rows["head"]) == {1}
    mind, bay = (weight - 30 / VOCAB for weight in (12, 18))  # W_U is centred
    assert rows["ov"].tolist() == pytest.approx([mind / 2, bay / 2] * 2, rel=1e-3)
    pushes = rows["push"].to_numpy()
    assert pushes[1::2] / pushes[::2] == pytest.approx([bay / mind] * 2, rel=1e-3)
    assert (rows["attention"] > 0.99).all()
    assert rows.query("is_right")["probability"].min() > 0.9
    repairs = table(tmp_path, "bugs/repairs").query("phrase == 1").sort_values("push")
    assert repairs["component"].iloc[[0, -1]].tolist() == ["head", "direct"]


def test_a_named_head_and_a_source_that_is_not_there(scratch):
    run_stages(scratch, ["bugs"], {"bugs.cases.keep.head": "l1h2", "bugs.found": 0})
    assert table(scratch, "bugs/named")[["layer", "head"]].drop_duplicates().values.tolist() == [
        [1, 2]
    ]
    with pytest.raises(SystemExit, match=r"bugs\.cases\.keep\.first\.text does not have the token"):
        run_stages(scratch, ["bugs"], {"bugs.cases.keep.source": " with"})


@pytest.mark.slow
def test_beside_mlps_the_search_runs_only_if_it_is_asked_for(factored, tmp_path):
    folder = shutil.copytree(factored("gpt2"), tmp_path / "copy")
    run_stages(folder, ["corpus", "bugs"], {"bugs.cases": {}, "bugs.found": 2})
    assert table(folder, "bugs/found").empty
    assert not table(run_stages(folder, ["bugs"], {"bugs.search": "always"}), "bugs/found").empty
