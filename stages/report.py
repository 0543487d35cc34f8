from pathlib import Path

from qkov.freshness import require_fresh
from qkov.report.report import write_report
from qkov.runtime.stage import running
from qkov.store.run import Run

if __name__ == "__main__":
    with running(Path(__file__)):
        require_fresh()
        write_report(Run(), Path("reports"))
