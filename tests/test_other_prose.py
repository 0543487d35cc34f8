"""The tool that judges a project's descriptions on text of another kind."""

import random

import numpy as np
import pytest
import torch

from qkov.analyses.describe.text import split_corpus
from qkov.analyses.neurons.work import described_text
from qkov.api import Circuits, QkovError
from qkov.measures.corpus import Corpus
from qkov.models.run.model import Model
from tests.made_models import ROOT
from tests.plain_hooks import seen_at
from tests.projects import params_of, table
from tests.test_other_models import published
from tools import neurons_on_prose
from tools.other_prose import judge


@pytest.mark.slow
def test_the_rise_is_that_of_the_stored_descriptions_on_the_stories(small, tmp_path, monkeypatch):
    monkeypatch.chdir(small)
    prose = " ".join((ROOT / "data/corpus/story.txt").read_text("utf-8").split())
    stories = [prose[:1000], prose[1000:2000], prose[2000:3000]]
    file = tmp_path / "stories.txt"
    file.write_text("\n".join(["Too short to count.", *stories]), "utf-8")

    model = Model.load()
    vocabulary = model.vocabulary
    length = split_corpus(model, Corpus.load(), params_of("describe")).fitted.shape[1]
    ids = [(vocabulary.start + vocabulary.encode(story))[:length] for story in stories]
    windows = torch.tensor(ids)
    circuits = Circuits(small)
    patterns = torch.tensor(np.stack([circuits.attention(row, described=True) for row in ids]))

    def loss(**hooks):
        final = model(windows, **hooks)
        return float(model.losses(final[:, :-1], windows[:, 1:]).mean())

    rise = loss(pattern=lambda layer, _: patterns[:, layer]) - loss()
    assert judge(file)["Rise in loss with all patterns replaced"] == pytest.approx(rise, abs=1e-4)


def test_a_file_of_short_lines_is_refused(small, tmp_path, monkeypatch):
    monkeypatch.chdir(small)
    file = tmp_path / "wrapped.txt"
    file.write_text("One short line,\nand another.\n")
    with pytest.raises(QkovError, match=r"wrapped\.txt has no line of \d+ tokens"):
        judge(file)


def test_neurons_are_judged_on_the_stories_alone(with_neurons, tmp_path, monkeypatch):
    """On the project's own held-out text, the tool must give the stage's share."""
    monkeypatch.chdir(with_neurons)
    text = described_text(table(with_neurons, "describe/windows"))
    monkeypatch.setattr(neurons_on_prose, "story_windows", lambda *_: text.ids[text.is_held_out])
    trusted, _ = neurons_on_prose.judge(tmp_path, n_neurons=1).values()
    assert trusted == pytest.approx(table(with_neurons, "neurons/layers")["trusted"].mean())


def test_first_triggers_fire_after_a_story_as_in_transformers(with_neurons, tmp_path, monkeypatch):
    monkeypatch.chdir(with_neurons)
    story = described_text(table(with_neurons, "describe/windows")).ids[:1]
    monkeypatch.setattr(neurons_on_prose, "story_windows", lambda *_: story)
    _, firing = neurons_on_prose.judge(tmp_path, n_neurons=40).values()

    real, circuits = published(with_neurons / "m"), Circuits(with_neurons)
    fired = []
    neurons = list(table(with_neurons, "neurons/neurons").itertuples())
    for row in random.Random(0).sample(neurons, 40):
        trigger = circuits.neuron(f"MLP{row.layer}N{row.neuron}").triggers()["token_ids"][0]
        ids = [*story[0, :24].tolist(), *trigger]
        fired.append(seen_at(real, f"neurons{row.layer}", ids)[-1, row.neuron] > max(row.high, 0.3))
    assert 0 < firing == sum(map(bool, fired)) / 40 < 1
