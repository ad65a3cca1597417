"""Weight files: a NumPy `.npz` of plain arrays, plus a JSON record of what made them."""

import hashlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from preview_da.errors import InputError
from preview_da.io.files import atomic

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / "weights"
RECORD = "record.json"
# Settings that a record leaves out while they have these values, so that older files still fit.
IMPLIED = {
    "controller.design.patterns": 0,
    "controller.start": "",
    "flow.design.cells": 0.0,
    "flow.design.compact": False,
    "forecaster.architecture.coarsen": 1,
    "forecaster.architecture.process": "ddim",
    "sampler.diffusion": "optimal",
    "sampler.stiffness": 0.0,
}


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def digest(tree: Any) -> str:
    """A hash of a pytree's arrays and their names."""
    hashed = hashlib.sha256()
    for name, leaf in sorted(_named(tree).items()):
        hashed.update(name.encode() + np.asarray(leaf).tobytes())
    return hashed.hexdigest()[:16]


def without_implied(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    return {
        name: without_implied(value, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in settings.items()
        if prefix + name not in IMPLIED or IMPLIED[prefix + name] != value
    }


def fingerprint(settings: Any) -> str:
    """A short hash of settings, to name the folder of whatever they produce."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class WeightFile:
    """`record` holds `format_version`, `kind`, `settings`, `hash` and the writer's own notes."""

    path: Path
    record: dict[str, Any]

    @property
    def names(self) -> list[str]:
        with np.load(self.path) as file:
            return [name for name in file if name != RECORD]

    def _read(self, names: list[str]) -> list[np.ndarray]:
        try:
            with np.load(self.path) as file:
                return [file[name] for name in names]
        except (KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.path} is damaged, or for another network: {error}") from error

    def load(self, template: Any) -> Any:
        """The arrays, in the structure of `template`, whose leaves need only have shapes."""
        leaves = self._read(list(_named(template)))
        if [leaf.shape for leaf in leaves] != [leaf.shape for leaf in jax.tree.leaves(template)]:
            raise InputError(f"{self.path} holds the weights of another network")
        return jax.device_put(jax.tree.unflatten(jax.tree.structure(template), leaves))

    def nested(self) -> dict[str, Any]:
        """All the arrays, in dictionaries nested as their names are. It traces no network."""
        arrays = dict(zip(self.names, self._read(self.names), strict=True))
        return jax.device_put(unflatten_dict(arrays, sep="/"))

    def differences(self, settings: dict[str, Any]) -> list[str]:
        """Each way in which `settings` differ from those that made these weights."""
        theirs, ours = _flat(self.record["settings"]), _flat(json.loads(json.dumps(settings)))
        theirs, ours = IMPLIED | theirs, IMPLIED | ours
        names = sorted(name for name in theirs | ours if theirs.get(name) != ours.get(name))
        return [f"{name} is {ours.get(name)}, not {theirs.get(name)}" for name in names]


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        nested = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def save_weights(path: Path, tree: Any, kind: str, settings: dict[str, Any], **notes: Any) -> None:
    record = {"format_version": FORMAT_VERSION, "kind": kind, "settings": settings}
    record |= {"hash": digest(tree), **notes}
    arrays: dict[str, Any] = _named(tree) | {RECORD: json.dumps(record)}
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def open_weights(path: Path) -> WeightFile:
    try:
        with np.load(path) as file:
            record = json.loads(str(file[RECORD]))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable weight file: {error}") from error
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer preview_da: upgrade to read it")
    return WeightFile(path, record)


def weights_in(folder: Path, kind: str) -> list[WeightFile]:
    return [open_weights(path) for path in sorted(folder.glob(f"{kind}-*.npz"))]
