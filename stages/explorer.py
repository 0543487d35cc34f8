from pathlib import Path

from qkov.core.errors import plain_errors
from qkov.core.run import Run
from qkov.report.explorer.site import write_explorer

if __name__ == "__main__":
    with plain_errors():
        write_explorer(Run(), Path("reports/explorer"))
