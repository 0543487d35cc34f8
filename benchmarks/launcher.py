"""launcher.py FILE COMMAND...: run the command, and write its seconds and peak bytes to the file.

On Linux a child's peak starts at its parent's, so the parent has to be as small as this one.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    _, costs_file, *command = sys.argv
    start = time.perf_counter()
    status = subprocess.call(command)
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    Path(costs_file).write_text(f"{seconds} {peak}")
    sys.exit(status)
