"""Cutting a text into words, naming one, and drawing others of its look."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qkov.analyses.prompts.trace.replacements import draw_replacements
from qkov.analyses.prompts.trace.text import TracedText
from qkov.analyses.prompts.trace.words import named_stretches, spelling, words_of
from qkov.circuits.vocabulary import Vocabulary
from qkov.models.run.model import Model


@pytest.fixture(scope="module")
def vocabulary(small):
    return Vocabulary.load(small / "data/factor")


@given(st.text("ab Zé1,\n東я", min_size=1, max_size=20))
def test_the_words_spell_the_text_and_cut_no_word_or_number(vocabulary, text):
    ids = vocabulary.prompt(text, 999, "")
    words = words_of(vocabulary, ids)
    assert "".join(word.text for word in words) == text
    assert [word.start for word in words] == [1, *(word.end for word in words[:-1])]
    assert words[-1].end == len(ids)
    wanted = re.findall("[abZéя]+|1+|東", text)
    assert [word.text.strip() for word in words if re.search(r"\w", word.text)] == wanted


@pytest.mark.parametrize(
    ("given", "spelt"),
    [
        ("Zanzibar", ["Zanzibar"]),
        (" the", [" the", " the"]),
        ("to the", [" to the"]),
        (-1, [" the"]),
        ("@-1", [" the"]),
        ("@-2:", [" and the"]),
        (slice(-2, None), [" and the"]),
        ((-2, -1), [" and"]),
    ],
)
def test_a_word_is_named_by_its_text_a_position_or_a_span(vocabulary, given, spelt):
    ids = vocabulary.prompt("Go to the Zanzibar coast and the", 99, "")
    assert [one.text for one in named_stretches(vocabulary, ids, given, "")] == spelt


def test_replacements_have_the_word_s_look_and_length_and_all_differ(small):
    model = Model.load(small / "data/factor")
    text = TracedText(model, model.vocabulary.prompt("Go to the Zanzibar coast, at 17.", 64, ""))

    def look(word):
        first = word.removeprefix(" ")[:1]
        return word.startswith(" "), first.isupper(), first.islower(), first.isdigit()

    drawn = draw_replacements(text, text.words, 6)
    assert sum(map(len, drawn.values())) > 4 * len(text.words)
    for word, replacements in drawn.items():
        spelt = [spelling(model.vocabulary, tokens) for tokens in replacements]
        assert len({word.text, *spelt}) == 1 + len(spelt)
        assert {look(one) for one in spelt} <= {look(word.text)}
        assert {len(tokens) for tokens in replacements} <= {word.end - word.start}
        assert not word.text[-1].isalnum() or not any(" " in one[1:] for one in spelt)
