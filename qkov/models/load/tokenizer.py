"""A model's tokenizer, which token starts a text, and its chat template."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, ByteLevelBPETokenizer, Tokenizer
from transformers import AutoTokenizer

from qkov.circuits.chat import ChatTemplate
from qkov.circuits.vocabulary import Vocabulary
from qkov.runtime.errors import QkovError, is_out_of_memory
from qkov.store.stored import read_json

MOST_PADDING = 0.1  # embedding rows with no token, as a share; real models stay near 0.01
USUAL_PADDING = 128  # rows, which even a small vocabulary may be rounded up by
SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json")
END = "<|endoftext|>"
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


@contextmanager
def _reading_tokenizer(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tokenizers raises nothing narrower
        if isinstance(error, QkovError) or is_out_of_memory(error):
            raise
        name = "tokenizer.json" if (folder / "tokenizer.json").exists() else "the tokenizer"
        raise QkovError(f"{folder}: {name} cannot be read ({error}). Replace it.") from None


def _settings(folder: Path) -> list[dict[str, Any]]:
    return [read_json(folder / name) for name in SETTINGS_FILES if (folder / name).exists()]


def _named_tokens(folder: Path, role: str) -> list[str]:
    """What the tokenizer's settings give for "bos_token" or "eos_token"."""
    tokens = [settings[role] for settings in _settings(folder) if settings.get(role)]
    return [token["content"] if isinstance(token, dict) else token for token in tokens]


def _as_transformers_builds_it(folder: Path) -> Any:
    """The tokenizer with the splitting rules of its settings' class, in place of any file's."""
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def _add_later_tokens(tokenizer: Tokenizer, folder: Path) -> None:
    """The settings may number more tokens, from where tokenizer.json ends."""
    for settings in _settings(folder):
        added = settings.get("added_tokens_decoder", {})
        for number in sorted(added, key=int):
            if int(number) == tokenizer.get_vocab_size():
                tokenizer.add_tokens([AddedToken(**added[number])])


def _bos(tokenizer: Tokenizer, folder: Path) -> int | None:
    """The BOS token that the settings name, or that the file puts first, or that the family has."""
    if any("bos_token" in settings for settings in _settings(folder)):
        names = _named_tokens(folder, "bos_token")  # Qwen's say that there is none
    elif (sample := tokenizer.encode("a")).special_tokens_mask[:1] == [1]:
        names = sample.tokens
    else:
        names = [_as_transformers_builds_it(folder).bos_token]
    bos: int | None = tokenizer.token_to_id(names[0]) if any(names) else None
    return bos


def _chat_template(folder: Path) -> ChatTemplate | None:
    """From a file of its own, or else from the settings, which may name several."""
    file = folder / "chat_template.jinja"
    source = next(filter(None, (one.get("chat_template") for one in _settings(folder))), None)
    if file.exists():
        source = file.read_text("utf-8")
    elif isinstance(source, list):
        source = {one["name"]: one["template"] for one in source}.get("default")
    tokens = {role: names[0] for role in ROLES if (names := _named_tokens(folder, role))}
    return ChatTemplate(source, tokens) if source else None


def published_vocabulary(folder: Path) -> Vocabulary:
    """tokenizer.json as it is. Only a tokenizer in an older format is built by transformers."""
    file = folder / "tokenizer.json"
    with _reading_tokenizer(folder):
        if not file.exists():
            built = _as_transformers_builds_it(folder)
            return Vocabulary(built.backend_tokenizer, built.bos_token_id, _chat_template(folder))
        tokenizer = Tokenizer.from_file(str(file))
        tokenizer.no_padding()  # or a pad could pass for the token that comes first
        _add_later_tokens(tokenizer, folder)
        return Vocabulary(tokenizer, _bos(tokenizer, folder), _chat_template(folder))


def _legacy_tokenizer(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    byte_level = ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    if byte_level.token_to_id(END) is not None:
        byte_level.add_special_tokens([END])
    return Tokenizer.from_str(byte_level.to_str())


def legacy_vocabulary(folder: Path) -> Vocabulary:
    """As in TransformerLens, the token that ends a text serves where none is named to start one."""
    with _reading_tokenizer(folder):
        tokenizer = _legacy_tokenizer(folder)
    starts = [*_named_tokens(folder, "bos_token"), "<|BOS|>"]
    ends = [*_named_tokens(folder, "eos_token"), END]
    ids = [token for token in map(tokenizer.token_to_id, starts + ends) if token is not None]
    return Vocabulary(tokenizer, bos=ids[0] if ids else None)


def fitted(vocabulary: Vocabulary, rows: int, folder: Path) -> Vocabulary:
    """The vocabulary as the model takes it, with no BOS if config.json switches that off.

    Added tokens that have no embedding are left out, such as the image token of a text Gemma 3.
    """
    if vocabulary.size > rows:
        parts = json.loads(vocabulary.tokenizer.to_str())
        parts["added_tokens"] = [token for token in parts["added_tokens"] if token["id"] < rows]
        smaller = Tokenizer.from_str(json.dumps(parts))
        vocabulary = Vocabulary(smaller, vocabulary.bos, vocabulary.template)
    padding = rows - vocabulary.size
    if not 0 <= padding <= max(USUAL_PADDING, MOST_PADDING * rows):
        raise QkovError(
            f"{folder}/tokenizer.json has {vocabulary.size:,} tokens, but the embedding has "
            f"{rows:,} rows. Use the tokenizer that the model was trained with."
        )
    refuses_bos = read_json(folder / "config.json").get("default_prepend_bos") is False
    if refuses_bos or (vocabulary.bos is not None and vocabulary.bos >= rows):
        return Vocabulary(vocabulary.tokenizer, None, vocabulary.template)
    return vocabulary
