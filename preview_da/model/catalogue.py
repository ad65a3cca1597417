"""Which models a file, a workdir or the package holds, from their weights' own records."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from preview_da.errors import InputError
from preview_da.io.weights import SHIPPED, WeightFile, open_model
from preview_da.model.sources import Described, Simulation, Source
from preview_da.model.stages import PACKAGE, Shelf, Stages
from preview_da.settings.base import flattened
from preview_da.settings.running import Drawing
from preview_da.settings.training import Data, Settings
from preview_da.systems.named import is_built_in

SECTIONS = ("sampler", "forecaster", "controller", "flow", "window")
_KOLMOGOROV = {"system.name": "kolmogorov", "forecaster.architecture.core": "spectral"}
_REGULAR = _KOLMOGOROV | {"controller.design.adaptive": False}
_GENERAL = _KOLMOGOROV | {"controller.design.adaptive": True}
_HYBRID = {"forecaster.architecture.core": "solver"}
_TASKS = [f"{kind}{n}" for kind in ("masked_s", "downsample_x") for n in (2, 4, 8)]
_NAVIER_STOKES = {"system.name": "stochastic_navier_stokes", "system.interval": 2.0}

SHIPPED_MODELS: dict[str, dict[str, Any]] = {
    "general": _GENERAL,
    "general:hybrid": _GENERAL | _HYBRID,
    **dict.fromkeys([*_TASKS, "kolmogorov_snapshot"], _REGULAR),
    **dict.fromkeys([f"{task}:hybrid" for task in _TASKS], _REGULAR | _HYBRID),
    "kuramoto_sivashinsky": {"system.length": 64.0},
    "lorenz96": {"system.name": "lorenz96"},
    "stochastic_navier_stokes": _NAVIER_STOKES | {"forecaster.architecture.coarsen": 1},
    "stochastic_navier_stokes:super_resolution": {"forecaster.architecture.coarsen": 4},
    "stochastic_navier_stokes:control": _NAVIER_STOKES | {"system.interval": 0.125},
    "allen_cahn": {"system.name": "allen_cahn", "system.size": 128},
    "black_hole": {"system.name": "radio_sources"},
}
"""Each shipped model has the name of its config, and is the only one with these settings."""

SHIPPED_FILES = ("atlantic",)
"""Models of real records, each in a model file of its own."""


class Entry(NamedTuple):
    """One model: its `settings` by section, with `system` and `data`, and its last stage."""

    settings: dict[str, Any]
    last: WeightFile


def _same_source(a: dict[str, Any], b: dict[str, Any]) -> bool:
    return all(a[name] == b[name] for name in ("system", "data"))


def _entry(last: WeightFile, shelves: list[Shelf]) -> Entry:
    """With the sections of the stages that `last` rests on, or that lie beside it."""
    settings = last.record["settings"]
    sampler = last.record.get("sampler", {"steps": Drawing.steps})
    sections = {"sampler": sampler} | settings
    for kind in ("forecaster", "flow", "window"):
        for file in (file for shelf in shelves for file in shelf.files(kind)):
            theirs, tied_to = file.record["settings"], settings.get(f"{kind}_hash")
            if _same_source(settings, theirs) and tied_to in (None, _hash(file)):
                sections.setdefault(kind, theirs[kind])
    return Entry(
        {name: sections[name] for name in ("system", "data", *SECTIONS) if name in sections}, last
    )


def _hash(file: WeightFile) -> str:
    """By which later stages refer to it."""
    return file.record.get("known_as", file.record["hash"])


def entries(shelf: Shelf) -> list[Entry]:
    """A model for each controller, and for each forecaster or flow that no other stage needs."""
    found: list[Entry] = []
    for kind in ("controller", "empirical", "forecaster", "flow"):
        for file in shelf.files(kind):
            settings = file.record["settings"]
            if kind in ("controller", "empirical") or not any(
                _same_source(other.settings, settings)
                and other.settings.get(kind) == settings[kind]
                for other in found
            ):
                found.append(_entry(file, [shelf, PACKAGE]))
    return found


def workdir_shelf(workdir: Path | None) -> Shelf:
    """Where training in `workdir` puts its weights. Without one they stay in memory."""
    return Shelf("the workdir", workdir / "weights") if workdir else Shelf("memory")


def _only(found: list[Entry], where: object) -> Entry:
    if not found:
        raise InputError(f"{where} holds no trained model")
    if len(found) > 1:
        first, second = (flattened(entry.settings) for entry in found[:2])
        name = next(name for name in sorted(first | second) if first.get(name) != second.get(name))
        raise InputError(
            f"{where} holds {len(found)} models, such as with {name} = {first.get(name)} and "
            f"{second.get(name)}: give the settings that trained the one you mean, or its own file"
        )
    return found[0]


def _source(entry: Entry, shelf: Shelf) -> Source:
    system, data = entry.settings["system"], entry.settings["data"]
    if is_built_in(system.get("name", "")):
        return Simulation(system, Data().changed(data))
    for file in shelf.files("system"):
        if _same_source(file.record["settings"], entry.settings):
            return Described(file)
    raise InputError(
        "these weights come from a version that did not store the grid with them: give the record "
        "or the system that trained them. Training once more in their workdir stores it for good"
    )


def find(name: str | Path) -> tuple[Entry, Shelf, Path | None]:
    """The model, the shelf that it is on, and its workdir."""
    path = Path(name)
    if str(name) in SHIPPED_FILES and not (path.is_file() or (path / "weights").is_dir()):
        path = SHIPPED / f"{name}.npz"
    if path.is_file():
        beside = path.parent if path.parent.name == "weights" else None
        held = open_model(path)
        entry = _only(entries(Shelf("the model file", held=held)), path)
        if len(held) == 1:  # One stage, whose companions lie beside it.
            shelf = Shelf("the workdir", beside, held)
            return _entry(entry.last, [shelf, PACKAGE]), shelf, None
        return entry, Shelf("the model file", held=held), None
    if str(name) in SHIPPED_MODELS and not (path / "weights").is_dir():
        traits = SHIPPED_MODELS[str(name)].items()
        found = [entry for entry in entries(PACKAGE) if traits <= flattened(entry.settings).items()]
        return _only(found, "the package"), workdir_shelf(None), None
    if not path.is_dir():
        names = ", ".join([*SHIPPED_FILES, *SHIPPED_MODELS])
        raise InputError(f"no model {str(name)!r}: give a file, a workdir, or one of {names}")
    return _only(entries(workdir_shelf(path)), path), workdir_shelf(path), path


def open_stages(name: str | Path, step: Any = None, source: Source | None = None) -> Stages:
    """Of the model in a file or a workdir, or shipped under `name`.

    `step` is the user's forecaster, and `source` replaces the stored one.
    """
    entry, shelf, workdir = find(name)
    sections = {name: entry.settings[name] for name in SECTIONS if name in entry.settings}
    if given := "given" in sections.get("forecaster", ()):
        del sections["forecaster"]
    if given != (step is not None):
        raise InputError(
            f"{name} steers a forecaster of your own: load it with that `forecaster`"
            if given
            else f"{name} has its own forecaster: train a new model for yours"
        )
    stages = Stages(
        source or _source(entry, shelf), Settings().changed(sections), shelf, workdir, step
    )
    if not _same_source(entry.settings, json.loads(json.dumps(stages.identity))):
        raise InputError(f"{name} was trained on another record or system than the one given")
    if given:
        stages.forecaster()  # Another function is refused at once.
    return stages
