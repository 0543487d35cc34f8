from pathlib import Path

from qkov.core.errors import plain_errors
from qkov.core.run import Run
from qkov.freshness import require_fresh
from qkov.report.explorer.site import write_explorer

if __name__ == "__main__":
    with plain_errors():
        require_fresh()
        write_explorer(Run(), Path("reports/explorer"))
