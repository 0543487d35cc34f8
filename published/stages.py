"""python -m published.stages STAGE ...: run stages in turn, in one process and in its folder."""

import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    for stage in sys.argv[1:]:
        runpy.run_path(str(ROOT / f"stages/{stage}.py"), run_name="__main__")
