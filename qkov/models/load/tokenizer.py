"""A model's tokenizer, and which token starts a text."""

import json
from pathlib import Path
from typing import Any

from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import AutoTokenizer

from qkov.circuits.vocabulary import Vocabulary
from qkov.runtime.errors import QkovError
from qkov.store.stored import read_json

MOST_PADDING = 0.1  # embedding rows with no token, as a share; real models stay near 0.01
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


def legacy_vocabulary(folder: Path, config: dict[str, Any]) -> Vocabulary:
    """As in TransformerLens, the token that ends a text serves where none is named to start one."""
    try:
        if (folder / "tokenizer.json").exists():
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:
            pair = ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
            pair.add_special_tokens([END] if pair.token_to_id(END) is not None else [])
            tokenizer = Tokenizer.from_str(pair.to_str())
    except Exception as error:
        raise _unreadable(folder, error) from None
    files = (folder / name for name in ("tokenizer_config.json", "special_tokens_map.json"))
    settings = [read_json(file) for file in files if file.exists()]
    starts, ends = ([x[key] for x in settings if x.get(key)] for key in ("bos_token", "eos_token"))
    names = [x["content"] if isinstance(x, dict) else x for x in (*starts, "<|BOS|>", *ends, END)]
    ids = [token for token in map(tokenizer.token_to_id, names) if token is not None]
    is_wanted = config.get("default_prepend_bos") is not False
    return Vocabulary(tokenizer, ids[0] if ids and is_wanted else None)


def fitted(vocabulary: Vocabulary, rows: int, folder: Path) -> Vocabulary:
    """Less any added tokens that have no embedding, such as the image token of a text Gemma 3."""
    if vocabulary.size > rows:
        parts = json.loads(vocabulary.tokenizer.to_str())
        parts["added_tokens"] = [token for token in parts["added_tokens"] if token["id"] < rows]
        vocabulary = Vocabulary(Tokenizer.from_str(json.dumps(parts)), vocabulary.bos)
    if vocabulary.size > rows or rows - vocabulary.size > max(128, MOST_PADDING * rows):
        raise QkovError(
            f"{folder}/tokenizer.json has {vocabulary.size:,} tokens, but the embedding has "
            f"{rows:,} rows. Use the tokenizer that the model was trained with."
        )
    return vocabulary if (vocabulary.bos or 0) < rows else Vocabulary(vocabulary.tokenizer, None)
