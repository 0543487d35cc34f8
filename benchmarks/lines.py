"""One comparison, as a line of the printed table."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.processes import Measured

_LAYOUT = "{:<27} {:<30} {:>18} {:>18} {:>14}  {:<9} {:<7} {}"
HEADER = _LAYOUT.format("Work", "Peer", "qkov", "peer", "Ratio", "Target", "Result", "Answers")


@dataclass(frozen=True)
class Line:
    """`faster` is the peer's time over qkov's. `time` and `memory` are qkov's over the peer's."""

    work: str
    peer_name: str
    ours: Measured
    peer: Measured | None
    kind: Literal["faster", "time", "memory"]
    target: float | None
    agrees: bool | None = None
    note: str = ""

    def __str__(self) -> str:
        comparison = ">=" if self.kind == "faster" else "<="
        target = f"{comparison} {self.target}x" if self.target else "-"
        ratio = "-"
        result = "not run"
        if self.peer is not None:
            value = self._ratio(self.peer)
            ratio = f"{value:.2f}x {self.kind}"
            result = self._result(value)
        answers = {True: "agree", False: "DISAGREE", None: "-"}[self.agrees]
        costs = [_cost(self.ours), _cost(self.peer)]
        line = _LAYOUT.format(self.work, self.peer_name, *costs, ratio, target, result, answers)
        return f"{line}\n    {self.note}" if self.note else line

    def _ratio(self, peer: Measured) -> float:
        if self.kind == "memory":
            return self.ours.peak / peer.peak
        slower = self.ours.seconds / peer.seconds
        return 1 / slower if self.kind == "faster" else slower

    def _result(self, ratio: float) -> str:
        if self.target is None:
            return "-"
        met = ratio >= self.target if self.kind == "faster" else ratio <= self.target
        return "met" if met else "MISSED"


def _cost(measured: Measured | None) -> str:
    if measured is None:
        return "-"
    seconds = f"{measured.seconds:.2f} s" if measured.seconds else ""
    memory = f"{measured.peak / 1e9:.2f} GB" if measured.peak else ""
    return f"{seconds}{memory:>9}"
