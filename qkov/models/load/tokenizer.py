"""A model's tokenizer, and which token starts a text."""

import json
from collections.abc import Mapping
from pathlib import Path

from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import AutoTokenizer

from qkov.circuits.vocabulary import Vocabulary
from qkov.runtime.errors import QkovError
from qkov.store.stored import read_json

MOST_PADDING = 0.1  # embedding rows with no token, as a share; real models stay near 0.01
USUAL_PADDING = 128  # rows, which even a small vocabulary may be rounded up by
SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json")
END = "<|endoftext|>"


def _unreadable(folder: Path, error: Exception) -> QkovError:
    name = "tokenizer.json" if (folder / "tokenizer.json").exists() else "the tokenizer"
    return QkovError(f"{folder}: {name} cannot be read ({error}). Replace it.")


def published_vocabulary(folder: Path) -> Vocabulary:
    try:
        loaded = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
    except Exception as error:  # tokenizers raises nothing narrower
        raise _unreadable(folder, error) from None
    return Vocabulary(loaded.backend_tokenizer, loaded.bos_token_id)


def _legacy_tokenizer(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    byte_level = ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    if byte_level.token_to_id(END) is not None:
        byte_level.add_special_tokens([END])
    return Tokenizer.from_str(byte_level.to_str())


def _named_tokens(folder: Path, role: str) -> list[str]:
    """What the tokenizer's settings give for "bos_token" or "eos_token"."""
    names = []
    for file in (folder / name for name in SETTINGS_FILES):
        token = read_json(file).get(role) if file.exists() else None
        if token:
            names.append(token["content"] if isinstance(token, dict) else token)
    return names


def legacy_vocabulary(folder: Path, config: Mapping[str, object]) -> Vocabulary:
    """As in TransformerLens, the token that ends a text serves where none is named to start one."""
    try:
        tokenizer = _legacy_tokenizer(folder)
    except Exception as error:
        raise _unreadable(folder, error) from None
    starts = [*_named_tokens(folder, "bos_token"), "<|BOS|>"]
    ends = [*_named_tokens(folder, "eos_token"), END]
    ids = [token for token in map(tokenizer.token_to_id, starts + ends) if token is not None]
    is_wanted = config.get("default_prepend_bos") is not False
    return Vocabulary(tokenizer, bos=ids[0] if ids and is_wanted else None)


def fitted(vocabulary: Vocabulary, rows: int, folder: Path) -> Vocabulary:
    """Less any added tokens that have no embedding, such as the image token of a text Gemma 3."""
    if vocabulary.size > rows:
        parts = json.loads(vocabulary.tokenizer.to_str())
        parts["added_tokens"] = [token for token in parts["added_tokens"] if token["id"] < rows]
        vocabulary = Vocabulary(Tokenizer.from_str(json.dumps(parts)), vocabulary.bos)
    padding = rows - vocabulary.size
    if not 0 <= padding <= max(USUAL_PADDING, MOST_PADDING * rows):
        raise QkovError(
            f"{folder}/tokenizer.json has {vocabulary.size:,} tokens, but the embedding has "
            f"{rows:,} rows. Use the tokenizer that the model was trained with."
        )
    if vocabulary.bos is not None and vocabulary.bos >= rows:
        return Vocabulary(vocabulary.tokenizer, bos=None)
    return vocabulary
