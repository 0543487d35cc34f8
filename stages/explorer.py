from pathlib import Path

from qkov.freshness import require_fresh
from qkov.report.explorer.site import write_explorer
from qkov.runtime.stage import running
from qkov.store.run import Run

if __name__ == "__main__":
    with running(Path(__file__)):
        require_fresh()
        write_explorer(Run(), Path("reports/explorer"))
