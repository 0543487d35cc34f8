"""The explorer: static pages for browsing heads, tokens and prompts."""

from pathlib import Path

from qkov.errors import plain_errors
from qkov.io.run import Run
from qkov.render.explorer.site import write_explorer

if __name__ == "__main__":
    with plain_errors():
        write_explorer(Run(), Path("reports/explorer"))
