"""What dvc.lock records about a run."""

from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Any


class Lock:
    def __init__(self, document: dict[str, Any]) -> None:
        self.stages: dict[str, dict[str, Any]] = document.get("stages") or {}

    def params_of(self, stage: str) -> dict[str, Any]:
        return dict(self.stages.get(stage, {}).get("params", {}).get("params.yaml", {}))

    @property
    def params(self) -> dict[str, Any]:
        """The sections of params.yaml, as each stage saw its own."""
        # The report records them all, and is the last to run. The stages themselves know better,
        # so the shorter records overwrite the longer.
        recorded: dict[str, Any] = {}
        for of_stage in sorted(map(self.params_of, self.stages), key=len, reverse=True):
            recorded |= of_stage
        return {key: section for key, section in recorded.items() if "." not in key}

    @property
    def outputs(self) -> dict[str, str]:
        """Hashes by path."""
        hashes: dict[str, str] = {}
        for stage in self.stages.values():
            hashes |= {out["path"]: out["md5"] for out in stage.get("outs", []) if "md5" in out}
        return hashes

    @property
    def behind(self) -> list[str]:
        """Stages that read an earlier version of another's output, as after a failed run."""
        return self._readers_of_other(self.outputs)

    def _readers_of_other(self, hashes: Mapping[str, str]) -> list[str]:
        """The stages that read one of these paths when it had another hash."""

        def is_old(dep: dict[str, str]) -> bool:
            return dep["path"] in hashes and hashes[dep["path"]] != dep.get("md5")

        return [
            name for name, stage in self.stages.items() if any(map(is_old, stage.get("deps", [])))
        ]

    def _paths(self, stage: str, kind: str) -> list[str]:
        return [entry["path"] for entry in self.stages[stage].get(kind, [])]

    def inherited(self, file_hashes: Mapping[str, str]) -> set[str]:
        """The outputs of stages that are behind, and all that was made from them.

        A run of a few stages keeps the others' records from before, perhaps of another model.
        `file_hashes` are by path, for the stages that read single files of an output.
        """
        hashes = {**self.outputs, **file_hashes}
        hashes.pop("data/model", None)  # until `factor` has read it, the rest still fit together
        waiting = self._readers_of_other(hashes)
        outputs: set[str] = set()
        while waiting:
            new = set(self._paths(waiting.pop(), "outs")) - outputs
            outputs |= new
            for stage in self.stages:
                if any(is_within(dep, new) for dep in self._paths(stage, "deps")):
                    waiting.append(stage)
        return outputs


def is_within(path: str, outputs: Collection[str]) -> bool:
    return any(map(PurePosixPath(path).is_relative_to, outputs))
