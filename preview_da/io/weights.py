"""Weight files: a NumPy `.npz` of plain arrays, plus a JSON record of what made them.

A model file is the same, with several stages' arrays under their names and all their records.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from preview_da.errors import InputError
from preview_da.io import migrations
from preview_da.io.files import atomic
from preview_da.settings.base import flattened

FORMAT_VERSION = 2
SHIPPED = Path(__file__).parents[1] / "weights"
RECORD = "record.json"
MAX_BYTES = 2**34  # Of the arrays that one file declares.


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def digest(tree: Any) -> str:
    """A hash of a pytree's arrays and their names."""
    hashed = hashlib.sha256()
    for name, leaf in sorted(_named(tree).items()):
        hashed.update(name.encode() + np.asarray(leaf).tobytes())
    return hashed.hexdigest()[:16]


def fingerprint(settings: Any) -> str:
    """A short hash of settings, to name the folder of whatever they produce."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with np.load(path) as file:
            if sum(entry.file_size for entry in file.zip.infolist()) > MAX_BYTES:
                raise ValueError(f"it declares more than the limit of {MAX_BYTES // 2**30} GB")
            yield file
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable weight file: {error}") from error


@dataclass(frozen=True, eq=False)
class WeightFile:
    """One stage. `record` holds `format_version`, `kind`, `settings`, `hash` and further notes.

    Its arrays are `held` in memory, or else read from `path`.
    """

    path: Path
    record: dict[str, Any]
    held: Mapping[str, np.ndarray] | None = None

    def arrays(self) -> Mapping[str, np.ndarray]:
        """By their names, whose parts are joined by slashes."""
        if self.held is not None:
            return self.held
        with _opened(self.path) as file:
            return {name: file[name] for name in file if name != RECORD}

    def load(self, template: Any) -> Any:
        """The arrays, in the structure of `template`, whose leaves need only have shapes."""
        arrays, wanted = self.arrays(), _named(template)
        if any(name not in arrays or arrays[name].shape != x.shape for name, x in wanted.items()):
            raise InputError(f"{self.path} holds the weights of another network")
        leaves = [arrays[name] for name in wanted]
        return jax.device_put(jax.tree.unflatten(jax.tree.structure(template), leaves))

    def nested(self) -> dict[str, Any]:
        """All the arrays, in dictionaries nested as their names are. It traces no network."""
        return jax.device_put(unflatten_dict(dict(self.arrays()), sep="/"))

    def differences(self, settings: dict[str, Any]) -> list[str]:
        """Each way in which `settings` differ from those that made these weights."""
        theirs = flattened(self.record["settings"])
        ours = flattened(json.loads(json.dumps(settings)))
        names = sorted(name for name in theirs | ours if theirs.get(name) != ours.get(name))
        return [f"{name} is {ours.get(name)}, not {theirs.get(name)}" for name in names]


def pack(path: Path, tree: Any, kind: str, settings: dict[str, Any], **notes: Any) -> WeightFile:
    """`tree` as the weight file `path`, which is not yet written."""
    record = {"format_version": FORMAT_VERSION, "kind": kind, "settings": settings}
    record = json.loads(json.dumps(record | {"hash": digest(tree), **notes}))
    return WeightFile(path, record, {name: np.asarray(x) for name, x in _named(tree).items()})


def write(file: WeightFile) -> None:
    """To its own path."""
    arrays: dict[str, Any] = {**file.arrays(), RECORD: json.dumps(file.record)}
    with atomic(file.path) as partial, partial.open("wb") as stream:
        np.savez(stream, **arrays)


def write_model(path: Path, stages: Sequence[WeightFile]) -> None:
    """All of `stages` in one file."""
    records = {stage.path.stem: stage.record for stage in stages}
    arrays = {f"{s.path.stem}/{name}": x for s in stages for name, x in s.arrays().items()}
    record = {"format_version": FORMAT_VERSION, "kind": "model", "stages": records}
    write(WeightFile(path, record, arrays))


def open_weights(path: str | Path) -> WeightFile:
    """A weight file or a model file of any released version. Only its record is read."""
    with _opened(Path(path)) as file:
        record = json.loads(str(file[RECORD]))
        newer = record["format_version"] > FORMAT_VERSION
        record = migrations.weight_record(record)
    if newer:
        raise InputError(f"{path} was written by a newer preview_da: upgrade to read it")
    return WeightFile(Path(path), record)


def open_model(path: Path) -> list[WeightFile]:
    """The stages in a model file, or the one in a weight file."""
    whole = open_weights(path)
    if whole.record["kind"] != "model":
        return [whole]
    held: dict[str, dict[str, np.ndarray]] = {stage: {} for stage in whole.record["stages"]}
    for name, array in whole.arrays().items():
        stage, _, rest = name.partition("/")
        held[stage][rest] = array
    return [
        WeightFile(path / f"{stage}.npz", migrations.weight_record(record), held[stage])
        for stage, record in whole.record["stages"].items()
    ]


def weights_in(folder: Path, kind: str) -> list[WeightFile]:
    """The weight files of one kind."""
    return [open_weights(path) for path in sorted(folder.glob(f"{kind}-*.npz"))]
