"""What dvc.lock records about a run."""

from typing import Any


class Lock:
    def __init__(self, document: dict[str, Any]) -> None:
        self.stages: dict[str, Any] = document.get("stages") or {}

    @property
    def params(self) -> dict[str, Any]:
        """The sections of params.yaml, as each stage saw its own."""
        seen = (one.get("params", {}).get("params.yaml", {}) for one in self.stages.values())
        # The report records them all, and is the last to run. The stages themselves know better.
        ordered = sorted(seen, key=len, reverse=True)
        return {name: x for sections in ordered for name, x in sections.items() if "." not in name}

    @property
    def outputs(self) -> dict[str, str]:
        """Hashes by path."""
        outs = (out for stage in self.stages.values() for out in stage.get("outs", []))
        return {out["path"]: out["md5"] for out in outs if "md5" in out}

    @property
    def behind(self) -> list[str]:
        """Stages that read an earlier version of another's output, as after a failed run."""
        outputs = self.outputs
        return [
            name
            for name, stage in self.stages.items()
            for deps in [stage.get("deps", [])]
            if any(outputs.get(dep["path"], dep.get("md5")) != dep.get("md5") for dep in deps)
        ]
