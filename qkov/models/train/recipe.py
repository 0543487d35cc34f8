"""Everything that decides what a training run produces."""

from dataclasses import dataclass

from qkov.runtime.errors import QkovError

BOS = "<|BOS|>"
# Any other field must be 1 or more. A vocabulary needs every byte, and BOS.
LEAST = {"vocab": 257, "d_model": 2, "context": 16, "layers": 0, "seed": 0, "induction_warmup": 0}


@dataclass(frozen=True)
class Recipe:
    layers: int = 1
    vocab: int = 4096
    d_model: int = 128
    heads: int = 8
    d_head: int = 32
    context: int = 256
    batch: int = 16
    steps: int = 2000
    induction_warmup: int = 0
    seed: int = 0
    bits: int = 32

    def __post_init__(self) -> None:
        problems = []
        for name, value in vars(self).items():
            least = LEAST.get(name, 1)
            if value < least:
                flag = "--" + name.replace("_", "-")
                problems.append(f"{flag} is {value}, but must be {least} or more.")
        if self.layers > 2:
            problems.append(f"--layers is {self.layers}, but must be 0, 1 or 2.")
        if self.bits not in (16, 32):
            problems.append(f"--bits is {self.bits}, but must be 16 or 32.")
        if self.induction_warmup and self.layers != 2:
            problems.append("--induction-warmup needs --layers 2: induction takes two layers.")
        if problems:
            raise QkovError("\n".join(problems))

    @property
    def total_steps(self) -> int:
        return self.induction_warmup + self.steps
