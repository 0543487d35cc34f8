"""Text to token ids and back, with a distinct label for every token."""

import json
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from qkov.circuits.architecture import Architecture
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_text
from qkov.store.stored import reading

# Byte-level tokenizers write printable bytes as themselves, and the others from U+0100 upwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {0x100 + n: byte for n, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}
MOST_PROMPT_TOKENS = 1024
MOST_PROMPT_CHARACTERS = 500_000  # far more than so many tokens hold, so not worth cutting up


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def check_k(k: int, vocab: int, key: str) -> None:
    if not 1 <= k <= vocab:
        raise QkovError(
            f"{key} is {k}, but must be from 1 to {vocab:,}, the size of the vocabulary."
        )


def _without_prefix(part: Any) -> Any:
    """A part of tokenizer.json, with each way of adding a leading space switched off."""
    if isinstance(part, list):
        return list(map(_without_prefix, part))
    if not isinstance(part, dict):
        return part
    off = {"prepend": "", "prepend_scheme": "never", "add_prefix_space": False}
    return {key: off[key] if key in off else _without_prefix(x) for key, x in part.items()}


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, bos: int | None) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        if getattr(tokenizer.model, "dropout", None):  # meant for training: it cuts text at random
            tokenizer.model.dropout = None
        self.tokenizer, self.bos = tokenizer, bos
        self.size: int = tokenizer.get_vocab_size()
        self.start = [] if bos is None else [bos]

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        """From the factor stage's folder."""
        bos, file = Architecture.load(folder).bos, folder / "tokenizer.json"
        with reading(file):
            return cls(Tokenizer.from_file(str(file)), bos)

    def save(self, folder: Path) -> None:
        write_text(folder / "tokenizer.json", self.tokenizer.to_str())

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

        labels = [label(token) for token in range(self.size)]
        uses = Counter(labels)
        return [text if uses[text] == 1 else f"{text}#{n}" for n, text in enumerate(labels)]

    def is_word(self, token: int) -> bool:
        """A space, and then only letters."""
        return self.labels[token][0] == " " and self.labels[token][1:].isalpha()

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    @cached_property
    def _mid_sentence(self) -> Tokenizer:
        """Some tokenizers put a space before a whole text. This one is the same, less that."""
        first = self.tokenizer.encode("a", add_special_tokens=False).tokens[:1]
        if not first or not first[0].startswith(("▁", "Ġ")):
            return self.tokenizer
        parts = json.loads(self.tokenizer.to_str())
        parts |= {name: _without_prefix(parts[name]) for name in ("normalizer", "pre_tokenizer")}
        return Tokenizer.from_str(json.dumps(parts))

    def pieces(self, text: str) -> list[int]:
        """The tokens of `text` in mid-sentence, where no tokenizer adds a space before it."""
        ids: list[int] = self._mid_sentence.encode(text, add_special_tokens=False).ids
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
        spaced = len(self.pieces(" " + text)) == 1
        fix = f"{quote(' ' + text)}, with a space, is one." if spaced else "Name one of them."
        raise QkovError(f"{key}: {quote(text)} is {len(ids)} tokens in this model ({parts}). {fix}")

    def prompt(self, text: str | list[int], context: int, key: str, extra: int = 0) -> list[int]:
        """BOS, once, and the text. With `extra` tokens more, it must fit the context."""
        if len(text) > MOST_PROMPT_CHARACTERS:
            raise QkovError(
                f"{key} is over the limit of {MOST_PROMPT_TOKENS:,} tokens. Shorten it."
            )
        ids = self.encode(text) if isinstance(text, str) else text
        while ids and ids[0] == self.bos:
            ids = ids[1:]
        ids = self.start + ids
        if not ids:
            raise QkovError(f"{key} gives no tokens in this model. Use other text.")
        if len(ids) + extra > min(context, MOST_PROMPT_TOKENS):
            limit = "the model's context" if len(ids) + extra > context else "qkov's limit"
            most = context if len(ids) + extra > context else MOST_PROMPT_TOKENS
            raise QkovError(
                f"{key} needs {len(ids) + extra:,} tokens, but {limit} is {most:,}. Shorten it."
            )
        return ids
