from pathlib import Path

from qkov.freshness import require_fresh
from qkov.report.explorer.site import write_explorer
from qkov.runtime.errors import plain_errors
from qkov.store.run import Run

if __name__ == "__main__":
    with plain_errors():
        require_fresh()
        write_explorer(Run(), Path("reports/explorer"))
