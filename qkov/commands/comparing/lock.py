"""What dvc.lock records about a run."""

from typing import Any


class Lock:
    def __init__(self, document: dict[str, Any]) -> None:
        self.stages: dict[str, dict[str, Any]] = document.get("stages") or {}

    @property
    def params(self) -> dict[str, Any]:
        """The sections of params.yaml, as each stage saw its own."""
        by_stage = [
            stage.get("params", {}).get("params.yaml", {}) for stage in self.stages.values()
        ]
        # The report records them all, and is the last to run. The stages themselves know better,
        # so the shorter records overwrite the longer.
        recorded: dict[str, Any] = {}
        for of_stage in sorted(by_stage, key=len, reverse=True):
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
        outputs = self.outputs

        def is_old(dep: dict[str, str]) -> bool:
            return dep["path"] in outputs and outputs[dep["path"]] != dep.get("md5")

        return [
            name for name, stage in self.stages.items() if any(map(is_old, stage.get("deps", [])))
        ]
