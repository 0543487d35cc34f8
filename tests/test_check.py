import pytest

from qkov.commands.workspace.check import SECTIONS, check_project
from qkov.core.device import choose_device
from qkov.core.errors import QkovError
from tests.projects import PIPELINE, call, set_params


def test_it_knows_every_section_that_a_stage_reads():
    read = {name for stage in PIPELINE.values() for name in stage.get("params", [])}
    assert set(SECTIONS) == {name.partition(".")[0] for name in read}


def test_a_good_file_gets_an_estimate(small):
    assert f"for {(2 * 6 + 1) * 200 * 10:,} table rows" in call(small, "qkov", "check").stdout


def test_every_mistake_is_listed_at_once(scratch):
    changes = {
        "eigen.selfk": 3,
        "tables.heads": ["L7H0"],
        "tables.top_k": 601,
        "factor.embedding": "mpl0",
    }
    set_params(scratch, changes | {"prompts.ralph.text": " the" * 99, "tables.sources": ["Ralph"]})
    (scratch / "params.yaml").write_text(
        (scratch / "params.yaml").read_text().replace("\nroles:", "\nrolse:")
    )
    (scratch / "data/corpus/old.txt").write_bytes(b"caf\xe9")
    done = call(scratch, "qkov", "check", check=False)
    assert done.returncode == 1
    expected = (
        "mean self_k?",
        "no head L7H0",
        "from 1 to 600",
        "mean mlp0?",
        "but the model's context is 64",
        "mean roles?",
        "old.txt",
        '"Ralph" is',
    )
    assert [part for part in expected if part not in done.stdout] == []
    assert len(done.stdout.splitlines()) == len(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.name": "models/smal"}, "Did you mean models/small?"),
        (
            {"prompts": {f"p{n}": {"text": "a", "answer": "b"} for n in range(201)}},
            "the limit is 200",
        ),
        ({"model.name": "big", "tables.sources": "all"}, "but the limit is 1,000,000,000"),
        ({"corpus.path": "huge.txt"}, "the limit is 2 GB"),
    ],
)
def test_limits(scratch, monkeypatch, changes, message):
    (scratch / "big").mkdir()
    (scratch / "big/config.json").write_text(
        '{"n_layer": 80, "n_head": 64, "n_embd": 8192, "vocab_size": 150000}'
    )
    with (scratch / "huge.txt").open("wb") as sparse:
        sparse.truncate(3 * 10**9 * ("corpus.path" in changes))
    set_params(scratch, changes)
    monkeypatch.chdir(scratch)
    assert message in "".join(check_project().mistakes)
    (scratch / "huge.txt").unlink()


def test_the_device_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("QKOV_DEVICE", "cpu")
    assert choose_device().type == "cpu"
    for wrong in ("gpu", "cuda:99"):
        monkeypatch.setenv("QKOV_DEVICE", wrong)
        with pytest.raises(QkovError, match="QKOV_DEVICE"):
            choose_device()
