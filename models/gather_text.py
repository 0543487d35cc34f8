"""Gather the text that the tiny models were trained on.

    python models/gather_text.py NLTK_DATA FOLDER

NLTK_DATA holds NLTK's `corpora` folder. The Python comes from the running interpreter's
standard library.
"""

import re
import sys
import sysconfig
from pathlib import Path

from charset_normalizer import from_bytes


def unwrap(text: str) -> str:
    """One line a paragraph, so that line breaks in prose carry meaning."""
    paragraphs = (" ".join(part.split()) for part in re.split(r"\n\s*\n", text))
    return "".join(f"{paragraph}\n" for paragraph in paragraphs if paragraph)


def decode(path: Path) -> str:
    text = str(from_bytes(path.read_bytes(), cp_isolation=["utf_8", "latin_1"], threshold=1).best())
    return text.replace("\r\n", "\n")


def main(nltk_data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for corpus in ("gutenberg", "inaugural", "state_union"):
        files = sorted((nltk_data / "corpora" / corpus).glob("*.txt"))
        if not files:
            sys.exit(f"{nltk_data} has no corpora/{corpus}. Give the folder of NLTK's data.")
        texts = (unwrap(decode(file)) if corpus == "gutenberg" else decode(file) for file in files)
        (folder / f"{corpus}.txt").write_bytes("\n".join(texts).encode())
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    (folder / "python.txt").write_bytes("\n".join(map(decode, modules)).encode())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
