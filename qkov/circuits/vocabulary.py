"""Text to token ids and back, with a distinct label for every token."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

from tokenizers import Encoding, Tokenizer

from qkov.circuits.architecture import Architecture
from qkov.circuits.chat import Chat, ChatTemplate, contents
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_json, write_text
from qkov.store.stored import read_json, reading

# Byte-level tokenizers write printable bytes as themselves, and the others from U+0100 upwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = dict(enumerate(_UNPRINTABLE, start=0x100))
# The settings of tokenizer.json that add a leading space, each with the value that stops it.
_NO_PREFIX = {"prepend": "", "prepend_scheme": "never", "add_prefix_space": False}
TEMPLATE_FILE = "chat_template.json"
MOST_PROMPT_TOKENS = 1024
MOST_PROMPT_CHARACTERS = 500_000  # far more than so many tokens hold, so not worth cutting up


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def in_words(items: Sequence[str], conjunction: str = "and") -> str:
    """The items as in "a, b and c"."""
    *others, last = items or ["none"]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def check_k(k: int, vocab: int, key: str) -> None:
    if not 1 <= k <= vocab:
        raise QkovError(
            f"{key} is {k}, but must be from 1 to {vocab:,}, the size of the vocabulary."
        )


def _without_prefix(part: object) -> object:
    """A part of tokenizer.json, with each way of adding a leading space switched off."""
    if isinstance(part, list):
        return list(map(_without_prefix, part))
    if not isinstance(part, dict):
        return part
    return {key: _NO_PREFIX.get(key, _without_prefix(value)) for key, value in part.items()}


def _encoded(tokenizer: Tokenizer, text: str) -> Encoding:
    try:
        text.encode()
    except UnicodeEncodeError:  # as for a command's argument in another encoding
        raise QkovError(f"{text!r:.60} has bytes that are no text. Give it in UTF-8.") from None
    return tokenizer.encode(text, add_special_tokens=False)


class TextIds(list[int]):
    """A text's token ids. `template` has the positions of those that a chat's template wrote."""

    def __init__(self, ids: Iterable[int], template: Iterable[int] = ()) -> None:
        super().__init__(ids)
        self.template = frozenset(template)

    def until(self, end: int) -> "TextIds":
        return TextIds(self[:end], (position for position in self.template if position < end))


class Vocabulary:
    def __init__(
        self, tokenizer: Tokenizer, bos: int | None, template: ChatTemplate | None = None
    ) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        if getattr(tokenizer.model, "dropout", None):  # meant for training: it cuts text at random
            tokenizer.model.dropout = None
        self.tokenizer = tokenizer
        self.bos = bos
        self.template = template
        self.size: int = tokenizer.get_vocab_size()
        self.start = [] if bos is None else [bos]  # what comes before every text

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        """From the factor stage's folder."""
        bos = Architecture.load(folder).bos
        template = None
        if (file := folder / TEMPLATE_FILE).exists():
            with reading(file):
                template = ChatTemplate(**read_json(file))
        file = folder / "tokenizer.json"
        with reading(file):
            return cls(Tokenizer.from_file(str(file)), bos, template)

    def save(self, folder: Path) -> None:
        write_text(folder / "tokenizer.json", self.tokenizer.to_str())
        if self.template:
            write_json(folder / TEMPLATE_FILE, asdict(self.template))
        else:
            (folder / TEMPLATE_FILE).unlink(missing_ok=True)

    @cached_property
    def labels(self) -> list[str]:
        """Each token's text. Bytes that are no whole character are written like \\xf0."""
        byte_level = "ByteLevel" in repr(self.tokenizer.decoder)
        added = self.tokenizer.get_added_tokens_decoder()

        def label(token: int) -> str:
            piece: str = self.tokenizer.id_to_token(token) or ""
            if token in added:
                return piece
            if not byte_level:
                return piece.replace("▁", " ")
            raw = piece.translate(_BYTE_OF).encode("latin-1", "backslashreplace")
            return raw.decode(errors="backslashreplace")

        texts = [label(token) for token in range(self.size)]
        uses = Counter(texts)
        return [text if uses[text] == 1 else f"{text}#{token}" for token, text in enumerate(texts)]

    @cached_property
    def special(self) -> frozenset[int]:
        """BOS, and the other tokens that stand for no text."""
        added = self.tokenizer.get_added_tokens_decoder()
        return frozenset([*self.start, *(token for token in added if added[token].special)])

    def is_word(self, token: int) -> bool:
        """A space, and then only letters."""
        label = self.labels[token]
        return label.startswith(" ") and label[1:].isalpha()

    def words(self, tokens: Iterable[int], least_letters: int = 1) -> list[int]:
        """Those of the tokens that are words of so many letters or more."""
        words = filter(self.is_word, tokens)
        return [word for word in words if len(self.labels[word].strip()) >= least_letters]

    def columns(self, **tokens: int) -> dict[str, object]:
        """The two columns by which a table names each of these tokens."""
        ids = {f"{name}_id": token for name, token in tokens.items()}
        return {**ids, **{name: self.labels[token] for name, token in tokens.items()}}

    def splits_a_character(self, ids: list[int]) -> bool:
        """Whether these tokens hold only some of a character's bytes."""
        return "\N{REPLACEMENT CHARACTER}" in self.tokenizer.decode(ids)

    def text_of(self, prompt: list[int]) -> str:
        """As it is run. BOS is shown only beside other special tokens, as in a chat."""
        words = prompt[1:] if prompt[:1] == self.start else prompt
        after_bos = self.tokenizer.decode(words, skip_special_tokens=False)
        if after_bos == self.tokenizer.decode(words):
            return after_bos
        return self.tokenizer.decode(prompt, skip_special_tokens=False)

    def continuation(self, prompt: list[int], more: list[int]) -> str:
        """The text of `more`. Decoded alone, some tokenizers would drop its first space."""
        before = self.tokenizer.decode(prompt, skip_special_tokens=False)
        whole: str = self.tokenizer.decode(prompt + more, skip_special_tokens=False)
        return whole.removeprefix(before.rstrip("\N{REPLACEMENT CHARACTER}"))

    def encode(self, text: str) -> list[int]:
        return list(_encoded(self.tokenizer, text).ids)

    @cached_property
    def _mid_sentence(self) -> Tokenizer:
        """Some tokenizers put a space before a whole text. This one is the same, less that."""
        pieces = self.tokenizer.encode("a", add_special_tokens=False).tokens
        adds_space = bool(pieces) and pieces[0].startswith(("▁", "Ġ"))
        if not adds_space:
            return self.tokenizer
        parts = json.loads(self.tokenizer.to_str())
        for name in ("normalizer", "pre_tokenizer"):
            parts[name] = _without_prefix(parts[name])
        return Tokenizer.from_str(json.dumps(parts))

    def pieces(self, text: str) -> list[int]:
        """The tokens of `text` in mid-sentence, where no tokenizer adds a space before it."""
        ids: list[int] = _encoded(self._mid_sentence, text).ids
        if not ids:
            raise QkovError(f"{quote(text)} gives no tokens in this model. Use other text.")
        return ids

    def one(self, text: str, key: str) -> int:
        """The id of text that has to be a single token. A token's label names it too."""
        ids = self.pieces(text)
        if len(ids) == 1:
            return ids[0]
        if text in self.labels:
            return self.labels.index(text)
        parts = ", ".join(quote(self.labels[token]) for token in ids)
        fix = "Name one of them."
        if len(self.pieces(" " + text)) == 1:
            fix = f"{quote(' ' + text)}, with a space, is one."
        raise QkovError(f"{key}: {quote(text)} is {len(ids)} tokens in this model ({parts}). {fix}")

    def required_template(self, key: str) -> ChatTemplate:
        if self.template is None:
            raise QkovError(
                f"{key}: this model has no chat template, so it reads no messages. Give plain "
                "text, or choose a chat model, such as HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        return self.template

    def _chat_ids(self, chat: Chat, key: str) -> TextIds:
        """With no BOS but the template's own. A message's token may take in a space beside it."""
        template = self.required_template(key)
        text = template.text_of(chat)
        is_said = [False] * len(text)
        for start, end in template.spans(chat):
            is_said[start:end] = [True] * (end - start)

        def is_of_a_message(start: int, end: int) -> bool:
            outside = (text[place] for place in range(start, end) if not is_said[place])
            return any(is_said[start:end]) and all(map(str.isspace, outside))

        encoding = _encoded(self.tokenizer, text)
        own = (place for place, span in enumerate(encoding.offsets) if not is_of_a_message(*span))
        return TextIds(encoding.ids, own)

    @cached_property
    def ends_of_turn(self) -> frozenset[int]:
        """The token that the template puts after a reply, and the one that ends a text."""
        template = self.required_template("text")
        added = self.tokenizer.get_added_tokens_decoder()
        ends = (template.after_a_reply().lstrip(), template.tokens.get("eos_token", ""))
        firsts = [next((token for token in self.encode(end) if token in added), -1) for end in ends]
        return frozenset(firsts) - {-1}

    def prompt(
        self, text: str | Chat | list[int], context: int, key: str, extra: int = 0
    ) -> TextIds:
        """Ids as they are, BOS once and a text's, or a chat's. With `extra` more, they must fit."""
        size = len(text) if isinstance(text, list) else sum(map(len, contents(text)))
        if size > MOST_PROMPT_CHARACTERS:
            raise QkovError(
                f"{key} is over the limit of {MOST_PROMPT_TOKENS:,} tokens. Shorten it."
            )
        if isinstance(text, str):
            after_bos = dropwhile(lambda token: token == self.bos, self.encode(text))
            ids = TextIds([*self.start, *after_bos])
        else:
            ids = TextIds(text) if isinstance(text, list) else self._chat_ids(text, key)
        if not ids:
            raise QkovError(f"{key} gives no tokens in this model. Use other text.")
        needed = len(ids) + extra
        limits = {"the model's context": context, "qkov's limit": MOST_PROMPT_TOKENS}
        for limit, most in limits.items():
            if needed > most:
                raise QkovError(
                    f"{key} needs {needed:,} tokens, but {limit} is {most:,}. Shorten it."
                )
        return ids
