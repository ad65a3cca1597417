"""One run of the program: its flags, and the library's objects that its config stands for."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from preview_da.errors import InputError
from preview_da.model.catalogue import Entry, entries, find, workdir_shelf
from preview_da.model.model import Model, load
from preview_da.model.sources import Record, Simulation, Source
from preview_da.settings.base import flattened
from preview_da.settings.running import Drawing, Run, Trial
from preview_da.settings.training import Data

from .config import load_config, names, settings_of

log = logging.getLogger("preview_da")


def source_of(config: ConfigDict) -> Source:
    """The simulation or the record that a config names."""
    if "path" not in config.data:
        return Simulation(config.system.to_dict(), Data().changed(config.data.to_dict(), "data."))
    if not config.data.path:
        raise InputError("--config.data.path=FILE is missing")
    snapshots = config.experiment != "assimilation" and "forecaster" not in config.train
    return Record.described_by(paths_in([config.data.path]), config.system.to_dict(), snapshots)


def paths_in(values: Sequence[str]) -> list[str]:
    """Each of `values` is a file's name, or several joined by commas."""
    return [
        name for text in values for name in ([text] if Path(text).exists() else text.split(","))
    ]


@dataclass
class Job:
    """`spec` and `overrides` are the config as typed, and `stored` is the flag --model."""

    spec: str
    overrides: list[str]
    workdir: Path
    stored: str | None = None

    @cached_property
    def config(self) -> ConfigDict:
        """With a stored model's settings beneath the overrides."""
        if not self.stored:
            return load_config(self.spec, self.overrides)[0]
        entry = find(self.stored)[0]
        spec = self.spec or _config_for(self.stored, entry)
        return load_config(spec, self.overrides, entry.settings)[0]

    @cached_property
    def model(self) -> Model:
        """The stored one, or the config's own with the workdir's weights."""
        config = self.config
        if not self.stored:
            return Model.of(source_of(config), settings_of(config), self.workdir, progress=True)
        named = (
            config.data.path
            if "path" in config.data
            else self.spec or self._changes("system", "data")
        )
        model = load(self.stored, record=source_of(config) if named else None)
        stages = replace(model.stages, workdir=self.workdir, progress=True)
        return Model(stages).changed(settings_of(config))

    def _changes(self, *sections: str) -> dict[str, Any]:
        """The settings that variants and overrides give to `sections`."""
        ours = flattened(self.config.to_dict())
        plain = (
            flattened(load_config(self.spec.partition(":")[0], [])[0].to_dict())
            if self.spec
            else ours
        )
        typed = {flag.removeprefix("--config.").partition("=")[0] for flag in self.overrides}
        changed = (
            name for name, value in ours.items() if name in typed or plain.get(name) != value
        )
        return {name: ours[name] for name in changed if name.split(".")[0] in sections}

    def with_the_workdir_s_model(self) -> Job:
        """Takes the training flags from the workdir, if it holds one model that they would name.

        That model goes before the package's only if this config trained it.
        """
        found = [] if self.stored else entries(workdir_shelf(self.workdir))
        if len(found) != 1:
            return self
        theirs, last = flattened(found[0].settings), found[0].last.record
        asked = self._changes(*found[0].settings) | {"system.name": self.config.system.get("name")}
        asked.pop("data.path", None)
        if any(
            theirs.get(name) != (list(x) if isinstance(x, tuple) else x)
            for name, x in asked.items()
        ):
            return self
        if "path" not in self.config.data or self.config.data.path:
            shelves = [shelf for shelf, _ in self.model.stages.available(last["kind"])]
            if self.model.stages.own in shelves or (shelves and not self._trained(last)):
                return self
        log.info("using the model in %s, with the settings that trained it", self.workdir)
        return replace(self, stored=str(self.workdir))

    def _trained(self, record: dict[str, Any]) -> bool:
        """Whether this config made those weights. Version 0.1 noted no name: their kind tells."""
        if "config" in record:
            return record["config"] == self.name
        theirs = flattened(record["settings"]).get("controller.design.adaptive", False)
        return theirs and self.config.controller.design.adaptive

    @property
    def name(self) -> str:
        """Of the config, without its variants."""
        return Path(self.spec.partition(":")[0]).stem

    @property
    def command(self) -> str:
        """Repeats this run when given a mode."""
        program = "preview-da" if "." in __package__ else "python -m experiments.main"
        origin = f"--config={self.spec}" if self.spec else f"--model={self.stored}"
        return f"{program} {shlex.join([origin, f'--workdir={self.workdir}', *self.overrides])}"

    def with_setting(self, key: str, value: Any) -> Job:
        """As if one more override had been typed."""
        return replace(self, overrides=[*self.overrides, f"--config.{key}={value}"])

    def run(self, method: str | None = None) -> dict[str, Any]:
        """The fields of `Run`, for the config's method or another."""
        config, method = self.config, method or self.config.method
        shared = {spec.name: config[spec.name] for spec in fields(Run) if spec.name in config}
        typed = config.baselines[method].items() if method in config.baselines else ()
        options = {name: value for name, value in typed if value is not None}
        return shared | {"method": method, "lead": config.baselines.lead, "options": options}

    @property
    def trial(self) -> Trial:
        """The config's twin experiment."""
        return Trial().changed(self.config.test.to_dict() | {"task": self.config.task}, "test.")

    @property
    def drawing(self) -> Drawing:
        """How the config's flow draws."""
        config = self.config
        return Drawing(
            config.noise,
            config.schedule,
            config.integrator,
            config.sampler.steps,
            config.calibrated,
        )


def _config_for(stored: str, entry: Entry) -> str:
    """The config that gives a stored model's runs their defaults."""
    for name in (stored, entry.last.record.get("config", "")):
        if name.partition(":")[0] in names() and not Path(name).is_file():
            return name
    return "custom" if "forecaster" in entry.settings else "own_fields"
