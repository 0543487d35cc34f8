from pathlib import Path

from qkov.freshness import require_fresh
from qkov.report.report import write_report
from qkov.runtime.errors import plain_errors
from qkov.store.run import Run

if __name__ == "__main__":
    with plain_errors():
        require_fresh()
        write_report(Run(), Path("reports"))
