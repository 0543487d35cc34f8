"""Messages, against transformers' own chat templates, logits and generation."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from qkov.analyses.prompts.trace.words import words_of
from qkov.api import Circuits, QkovError
from qkov.circuits.chat import ChatTemplate, as_chat
from qkov.circuits.vocabulary import Vocabulary
from qkov.commands.explain import explain
from qkov.inputs.task_files import read_task
from qkov.inputs.tasks import encode_task
from qkov.models.load.tokenizer import published_vocabulary
from tests.made_models import CHAT_TEMPLATE, write_tokenizer
from tests.projects import run_stages, table
from tests.test_other_models import published


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


QUESTION = chat("Who is the king?")
BEGUN = chat("Who is the king?", "It is the")


@pytest.fixture(scope="module")
def circuits(chatting):
    return Circuits(chatting)


@pytest.fixture(scope="module")
def tokenizer(chatting):
    return AutoTokenizer.from_pretrained(chatting / "m")


def their_ids(tokenizer, messages):
    is_begun = messages[-1]["role"] == "assistant"
    ending = {"continue_final_message": is_begun, "add_generation_prompt": not is_begun}
    return tokenizer.apply_chat_template(messages, **ending)["input_ids"]


@given(st.lists(st.text("ab .\n:é", min_size=1).filter(str.strip), min_size=1, max_size=4))
def test_ids_are_those_of_transformers_and_words_are_the_messages_own(circuits, tokenizer, said):
    vocabulary = circuits._vocabulary
    ids = vocabulary.prompt(as_chat(chat(*said)), 999, "text")
    assert ids == their_ids(tokenizer, chat(*said))
    spelt = "".join(word.text for word in words_of(vocabulary, ids))
    assert "".join(spelt.split()) == "".join("".join(said).split())


def test_a_message_that_repeats_the_template_s_words_is_told_from_them(circuits):
    ids = circuits._ids(chat("user", "assistant"))
    words = words_of(circuits._vocabulary, ids)
    assert [word.text.strip() for word in words] == ["user", "assistant"]
    assert words[-1].end == len(ids)


@pytest.mark.parametrize("messages", [QUESTION, BEGUN])
def test_every_call_reads_messages_as_transformers_does(chatting, circuits, tokenizer, messages):
    ids = their_ids(tokenizer, messages)
    p = published(chatting / "m")(torch.tensor([ids])).logits[0, -1].softmax(-1)
    first, plain = circuits.predict([messages, "the"], 1)
    assert first["probability"].item() == pytest.approx(float(p.max()), rel=1e-3)
    assert plain.equals(circuits.predict("the", 1))
    assert circuits.explain(messages, effects=False).probability == pytest.approx(
        float(p.max()), rel=1e-3
    )
    np.testing.assert_array_equal(circuits.attention(messages), circuits.attention(ids))
    assert circuits.tokens([*QUESTION, *chat("", "")[1:]]) == circuits.tokens(QUESTION)


def test_generation_stops_at_the_end_of_the_turn(chatting, circuits, tokenizer, monkeypatch):
    assert circuits._vocabulary.ends_of_turn == {tokenizer.convert_tokens_to_ids("<|BOS|>")}
    ids = their_ids(tokenizer, QUESTION)
    model = published(chatting / "m")
    written = model.generate(torch.tensor([ids]), max_new_tokens=8, eos_token_id=None)[0].tolist()
    new = written[len(ids) :]
    end = new[3]
    monkeypatch.setattr(circuits._vocabulary, "ends_of_turn", frozenset([end]))
    reply, unstopped = circuits.generate([QUESTION, ids], 8)
    assert reply == circuits.generate(QUESTION, 8) == tokenizer.decode(new[: new.index(end)])
    assert unstopped == tokenizer.decode(new) != reply


def test_a_trace_replaces_only_the_messages_words_and_printing_folds_the_rest(circuits):
    explanation = circuits.explain(BEGUN, word="king")
    assert "".join(explanation.trace.words["word"]) == " Who is the king? It is the"
    assert "|?|(" in repr(explanation) and "assistant" not in repr(explanation)
    for word in ("assistant", "@1", (2, 20)):
        with pytest.raises(QkovError, match="names no word"):
            circuits.trace(BEGUN, word=word)
    own = circuits.trace(BEGUN, contrast=chat("Who is the man?", "It is the"))
    assert (own.word, own.replacements) == (" king", [" man"])
    with pytest.raises(QkovError, match="several messages"):
        circuits.trace(BEGUN, contrast=chat("Who is the man?", "It was the"))


def test_mistakes_are_named(circuits, small):
    with pytest.raises(QkovError, match="no chat template"):
        Circuits(small).predict(QUESTION)
    for wrong in ({"from": "human", "value": "a"}, {"role": "user", "content": ["a"]}):
        with pytest.raises(QkovError, match="a role and a content"):
            circuits.predict([wrong])
    with pytest.raises(QkovError, match="does not take these messages: No tools"):
        circuits.predict([{"role": "tool", "content": "a"}])
    with pytest.raises(QkovError, match="unsafe"):
        ChatTemplate("{{ messages.append(1) }}", {}).text_of(as_chat(QUESTION))


@pytest.mark.parametrize(
    "stored", [CHAT_TEMPLATE, [{"name": "default", "template": CHAT_TEMPLATE}]]
)
def test_a_template_in_the_tokenizer_s_settings(chatting, tmp_path, stored):
    write_tokenizer(tmp_path)
    file = tmp_path / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"chat_template": stored}))
    from_its_file = Vocabulary.load(chatting / "data/factor").template
    assert published_vocabulary(tmp_path).template == from_its_file


def test_a_prompt_may_be_a_chat(chatting, circuits, tmp_path):
    folder = shutil.copytree(chatting, tmp_path / "copy")
    prompt = {"text": BEGUN, "contrast": chat("Who is the man?", "It is the")}
    run_stages(folder, ["prompts"], {"prompts": {"a": prompt}})
    (summary,) = table(folder, "prompts/summary").itertuples()
    assert summary.text == "user: Who is the king?\nassistant: It is the"
    assert summary.probability == pytest.approx(circuits.predict(BEGUN)["probability"][0], rel=1e-4)
    tokens = table(folder, "prompts/tokens").groupby("part")["position"].agg(set)
    words = table(folder, "prompts/words")
    assert tokens["template"] == circuits._ids(BEGUN).template
    assert tokens["template"].isdisjoint(words["start"])


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet", "yaml"])
def test_a_task_s_texts_may_be_chats(circuits, tokenizer, tmp_path, ending):
    texts = {"text": BEGUN, "contrast": chat("Who is the man?", "It is the")}
    rows = pd.DataFrame([texts | {"answer": " king", "versus": " man"}])
    file = tmp_path / f"a.{ending}"
    if ending == "yaml":
        template = rows.iloc[0].to_dict() | {"text": chat("  Who is the {who}?", "It is the")}
        file.write_text(json.dumps({"words": {"who": ["king"]}, "templates": [template]}))
    elif ending == "jsonl":
        rows.to_json(file, orient="records", lines=True)
    else:
        getattr(rows, f"to_{ending}")(file, index=False)
    (row,), problems = encode_task(read_task("a", file), circuits._vocabulary, 64)
    assert not problems
    assert [row.text, row.contrast] == [their_ids(tokenizer, one) for one in texts.values()]
    assert row.slots == ((("who", circuits.tokens(BEGUN).index("?") - 1),) * (ending == "yaml"))


def test_the_command_gives_the_reply_and_explains_any_token_of_it(
    chatting, circuits, capsys, monkeypatch
):
    monkeypatch.chdir(chatting)
    explain(["Who is the king?"], chat=True, trace=False)
    assert "It replies: " in capsys.readouterr().out
    explain(["Who is the king?"], chat=True, reply="It is the", trace=False, as_json=True)
    assert json.loads(capsys.readouterr().out)["tokens"] == circuits.tokens(BEGUN)
    with pytest.raises(QkovError, match="Add --chat"):
        explain(["a"], reply="b")
