from pathlib import Path

from qkov.freshness import require_fresh
from qkov.params.reading import read_yaml
from qkov.report.privacy import QuotableRun, unstage_inputs
from qkov.report.report import write_report
from qkov.runtime.stage import running

if __name__ == "__main__":
    with running(Path(__file__)):
        require_fresh()
        params = read_yaml()
        tasks = Path(params["patching"]["path"])
        pairs = Path(params["relations"]["path"])
        unstage_inputs([Path("models"), Path(params["corpus"]["path"]), tasks, pairs])
        run = QuotableRun(tasks, pairs)
        write_report(run, Path("reports"), run.n_withheld)
