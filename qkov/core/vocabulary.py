"""Text to token ids and back, with a distinct label for every token."""

import json
from collections import Counter
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from qkov.core.atomic import write_text
from qkov.core.errors import QkovError

# Byte-level tokenizers write printable bytes as themselves, and the others from U+0100 upwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {0x100 + n: byte for n, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}
MOST_PROMPT_TOKENS = 1024


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def check_k(k: int, vocab: int, key: str) -> None:
    if not 1 <= k <= vocab:
        raise QkovError(
            f"{key} is {k}, but must be from 1 to {vocab:,}, the size of the vocabulary."
        )


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, bos: int | None) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.tokenizer, self.bos = tokenizer, bos
        self.size: int = tokenizer.get_vocab_size()
        self.start = [] if bos is None else [bos]

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        """From the factor stage's folder."""
        bos = json.loads((folder / "weights.json").read_bytes())["bos"]
        return cls(Tokenizer.from_file(str(folder / "tokenizer.json")), bos)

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

    def _spaced(self, token: int) -> bool:
        return (self.tokenizer.id_to_token(token) or "").startswith(("▁", "Ġ"))

    def pieces(self, text: str) -> list[int]:
        """The tokens of `text` in mid-sentence, where no tokenizer adds a space before it."""
        ids = self.encode(text)
        if ids and not text[0].isspace() and self._spaced(ids[0]):
            ids = self.encode("\n" + text)[len(self.encode("\n")) :]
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
