"""Where a model's MLPs are stored. Their matrices stay in the files that were published."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from qkov.circuits.architecture import Architecture
from qkov.circuits.arrays import Array
from qkov.runtime.errors import QkovError
from qkov.store import migration
from qkov.store.stored import read_stored
from qkov.store.tensors import MappedFile

OWN_FILE = "mlps.safetensors"
PLACES_FILE = "mlps.json"


class Place(NamedTuple):
    """Where a tensor is among the published files."""

    file: str
    key: str
    transposed: bool = False


@dataclass
class MlpFiles:
    published: Path  # the model's folder
    places: dict[str, Place] = field(default_factory=dict)  # of the parts that are there
    own: MappedFile | None = None  # the factor stage's, which has the other parts
    mapped: dict[str, MappedFile] = field(default_factory=dict)  # the published files, by name

    @classmethod
    def open(cls, folder: Path, arch: Architecture) -> "MlpFiles":
        """From the factors' folder. It maps every file, which reads nothing."""
        published = folder.parent / "model"
        if arch.attention_only:
            return cls(published)
        own = MappedFile(folder / OWN_FILE)
        stored = migration.mlp_places(folder / PLACES_FILE, arch.format_version)
        if stored and read_stored(published / "source.json") != arch.source:
            raise QkovError(
                f"{published} holds another model than {folder}. Run `dvc repro factor`."
            )
        places = {name: Place(*place) for name, place in stored.items()}
        names = {place.file for place in places.values()}
        return cls(published, places, own, {name: MappedFile(published / name) for name in names})

    def matrix(self, name: str) -> Array:
        """One of the parts in `places`, as a tensor [outputs, inputs]."""
        place = self.places[name]
        if place.file not in self.mapped:
            self.mapped[place.file] = MappedFile(self.published / place.file)
        matrix = self.mapped[place.file].tensor(place.key)
        return matrix.T.contiguous() if place.transposed else matrix
