"""What `qkov explain` and its Python calls make of their input: model, text, answer and changes."""

import io
import json
import shutil
import sys
import warnings

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from qkov.api import Circuits, QkovError, Set
from qkov.api.input_notes import InputWarning, answer_notes, text_notes
from qkov.circuits.vocabulary import Vocabulary
from qkov.commands.main import main
from tests.made_models import ROOT, write_legacy
from tests.projects import set_params

TEXT = "law fire horse stone tree gold law fire horse"


@pytest.fixture
def explain(small, monkeypatch, capsys):
    """Runs the command in this process, and gives its output, or the message that ended it."""
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # `main` replaces it

    def run(*arguments, folder=small, stdin=b""):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["qkov", "explain", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    return run


@pytest.fixture
def opened(monkeypatch):
    """The arguments of each `from_model`, which then fails."""
    calls = []

    def from_model(*arguments):
        calls.append(arguments)
        raise QkovError("stopped")

    monkeypatch.setattr(Circuits, "from_model", from_model)
    return calls


@pytest.fixture
def unfactored(tmp_path):
    """A project in which nothing has run."""
    shutil.copytree(ROOT / "stages", tmp_path / "stages")
    shutil.copy(ROOT / "params.yaml", tmp_path)
    return tmp_path


def test_a_subfolder_gets_the_project_s_model_by_name(explain, small, opened):
    assert explain("a", folder=small / "data/corpus").startswith("Model: models/small\n")


@pytest.mark.slow
def test_a_project_s_own_folder_of_weights_is_found_before_factor(explain, unfactored):
    write_legacy(unfactored / "weights/mine")
    set_params(unfactored, {"model.name": "weights/mine"})
    assert explain("a", folder=unfactored / "stages").startswith("Model: mine\n")


def test_params_choose_the_model_until_its_factors_are_there(explain, unfactored, scratch, opened):
    chosen = {"model.name": "some/model", "model.revision": "step8", "factor.embedding": "raw"}
    for project in (unfactored, scratch):
        set_params(project, chosen)
        explain("a", folder=project)
    assert opened == [("some/model", "step8", "raw")] * 2


def test_another_tool_s_params_choose_no_model(explain, tmp_path, opened):
    (tmp_path / "params.yaml").write_text("model: {name: resnet}")
    explain("a", folder=tmp_path)
    assert opened == [("gpt2", "main", "auto")]


def test_printed_tokens_are_never_markup_and_line_up_whatever_their_width(small, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    explanation = Circuits(small).explain("a", effects=False)
    tokens = ["[red]a[/]", ":smile:", "日本語", "\\[b]", "x"]
    explanation.predictions.loc[:4, "token"] = tokens
    shown = repr(explanation)
    assert "\x1b" not in shown
    for token, padding in zip(tokens, (2, 4, 5, 7, 10), strict=True):
        assert f"\n{token}{' ' * padding}0." in shown


def test_every_output_names_a_revision(small):
    circuits = Circuits(small)
    circuits._arch.source["revision"] = "step8"
    explanation = circuits.explain("a", effects=False)
    for shown in (repr(explanation), explanation._repr_html_(), explanation.to_html()):
        assert "models/small at step8" in shown
    assert json.loads(explanation.to_json())["revision"] == "step8"


@pytest.mark.parametrize(
    ("arguments", "stdin", "text"),
    [
        (["-"], b"one\ntwo\n", "one\ntwo"),
        (["-"], b"\xef\xbb\xbfone\r\n\r\n", "one\n"),
        (["--", "-5 degrees is"], b"", "-5 degrees is"),
    ],
)
def test_the_text_may_be_piped_or_begin_with_a_dash(explain, arguments, stdin, text):
    assert "".join(json.loads(explain("--json", *arguments, stdin=stdin))["tokens"][1:]) == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-5 degrees is"], "qkov explain -- '-5 degrees is'"),
        (["--json", "--- a"], "qkov explain -- '--- a'"),
        (["-"], "The text is empty"),
        (["a", "--html", "."], "--html: . is a folder"),
        (["a", "--change", "L1H1=0", "--change", "L1H1=2"], "L1H1 is changed twice"),
        (["a", "--change", "l1h1=0,1.1=0"], "L1H1 is changed twice"),
    ],
)
def test_a_mistake_gets_one_line_before_the_model_opens(
    explain, tmp_path, opened, arguments, message
):
    (line,) = explain(*arguments, folder=tmp_path).splitlines()
    assert message in line
    assert not opened


def test_a_mistyped_option_is_not_taken_for_a_text(explain, capsys):
    assert explain("a", "--jsno") == 2
    assert "No such option" in capsys.readouterr().err


@pytest.mark.parametrize("call", ["predict", "losses", "generate", "explain"])
def test_python_refuses_a_part_that_is_changed_twice(small, call):
    with pytest.raises(QkovError, match="L1H1 is changed twice, by 0 and by 2"):
        getattr(Circuits(small), call)("a", change={"L1H1": 0, (1, 1): 2})


def test_numpy_numbers_are_numbers_in_json_and_on_a_page(small):
    change = {(np.int64(1), np.int64(1)): np.float32(0.5), "L0H0": np.int64(2)}
    explanation = Circuits(small).explain("a", change=change, effects=False)
    assert json.loads(explanation.to_json())["change"] == {"L1H1": 0.5, "L0H0": 2}
    assert '"change":{"L1H1":0.5,"L0H0":2.0}' in explanation.to_html()


def test_a_note_is_a_warning_and_leaves_the_json_whole(explain):
    with pytest.warns(InputWarning, match="ends in a space") as warned:
        printed = json.loads(explain("the ", "--json"))
    assert printed["notes"] == [str(warning.message) for warning in warned]


@pytest.mark.parametrize("call", ["predict", "generate", "explain"])
def test_python_warns_at_the_user_s_line(small, call):
    with pytest.warns(InputWarning, match="a backslash") as warned:
        getattr(Circuits(small), call)(r"one\ntwo")
    assert [warning.filename for warning in warned] == [__file__]


@pytest.mark.slow
def test_a_space_is_offered_only_where_the_model_prefers_it():
    circuits = Circuits.from_model("models/tiny-2l")
    with pytest.warns(InputWarning, match='versus: .*" stone", with a space, is likelier'):
        circuits.explain(TEXT, " stone", "stone", effects=False)
    mid_word = "the qu"
    ending = circuits.predict(mid_word)["token"][0]
    assert ending.isalpha()
    assert circuits.explain(mid_word, ending, effects=False).notes == []


@pytest.fixture(scope="module")
def vocabulary():
    """As in SmolLM2, a word's token may hold a space, and a digit's never does."""
    merges = [("Ġ", "L"), ("i", "m"), ("im", "a"), ("ĠL", "ima")]
    pieces = [*pre_tokenizers.ByteLevel.alphabet(), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return Vocabulary(tokenizer, None)


@pytest.mark.parametrize(
    ("answer", "phrases"),
    [
        ("Lima", ['2 tokens, and only the first, "L",', '" Lima", with a space']),
        ("L", ['" L", with a space']),
        (" 9", ['only the first, " ",', 'To explain "9", move the space to the end of the text']),
        (r"\n", ["a backslash", "give ↵"]),
        *((fine, []) for fine in (" Lima", "␣Lima", "ima", "9", "↵", " ", r"\xf0", "", None, 7)),
    ],
)
def test_an_answer_s_note_says_what_was_cut_and_the_likely_form(vocabulary, answer, phrases):
    def prefers_a_space(token):
        return vocabulary.labels[token].startswith(" ")

    notes = list(answer_notes(vocabulary, answer, "answer", prefers_a_space))
    assert len(notes) == bool(phrases)
    assert all(phrase in notes[0] for phrase in phrases)


def test_a_last_space_is_no_mistake_before_a_digit_that_cannot_hold_it(vocabulary):
    assert list(text_notes(vocabulary, "4 + 5 = ", "9")) == []
    assert "ends in a space" in next(text_notes(vocabulary, "It is ", "iced"))


def test_a_change_takes_positions_and_set(explain, small):
    change = {"resid1@2:4": 0.5, "L1H2@-1": Set(3)}
    expected = Circuits(small).explain(TEXT, " the", change=change, effects=False).probability
    flags = ["--change", "resid1@2:4=0.5,l1h2@-1=set(3)"]
    printed = json.loads(explain(TEXT, "--answer", " the", *flags, "--json"))
    assert printed["change"] == {"resid1@2:4": 0.5, "L1H2@-1": "Set(3)"}
    assert printed["probability"] == pytest.approx(expected)
    assert "names no position" in explain(TEXT, "--change", "L1H2@99=0")
