"""One run of the program: its config, its system and its data."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from preview_da import __version__
from preview_da.errors import InputError
from preview_da.io.datasets import DataSet, open_dataset
from preview_da.io.trajectories import load_trajectories, simulate
from preview_da.io.weights import fingerprint
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task
from preview_da.parallel import is_primary
from preview_da.systems.base import System
from preview_da.systems.named import make_system

from .config import load_config


class Twin(NamedTuple):
    """First states, the frames that follow them, and the observations of those."""

    first: np.ndarray
    truth: np.ndarray
    seen: list[Observations]


@dataclass
class Job:
    """`spec` and `overrides` are the config as typed. `used` records the weights loaded so far."""

    config: ConfigDict
    workdir: Path
    spec: str
    overrides: list[str]
    used: dict[str, Any] = field(default_factory=dict)
    climate: Any = None

    @property
    def command(self) -> str:
        """Repeats this run when given a mode."""
        program = "preview-da" if "." in __package__ else "python -m experiments.main"
        arguments = [f"--config={self.spec}", f"--workdir={self.workdir}", *self.overrides]
        return f"{program} {shlex.join(arguments)}"

    def with_setting(self, key: str, value: Any) -> "Job":
        overrides = [*self.overrides, f"--config.{key}={value}"]
        return Job(load_config(self.spec, overrides)[0], self.workdir, self.spec, overrides)

    @cached_property
    def dataset(self) -> DataSet | None:
        """The user's own trajectories, if the config is for those."""
        if "path" not in self.config.data:
            return None
        if not self.config.data.path:
            raise InputError("--config.data.path=FILE is missing")
        snapshots = (
            self.config.experiment != "assimilation" and "forecaster" not in self.config.train
        )
        return open_dataset(Path(self.config.data.path), self.config.system.periodic, snapshots)

    @cached_property
    def system(self) -> System:
        return self.dataset.system if self.dataset else make_system(**self.config.system)

    def simulate(self, split: str) -> list[Path]:
        """The files of a split. Test trajectories follow the run's seed, and add a first frame."""
        config = self.config
        if self.dataset:
            raise InputError("this config reads its data from a file, and has no simulator")
        size = config.test if split == "test" else config.data[split]
        seed = config.seed if split == "test" else config.data.seed
        frames = size.frames + (1 + config.forecast_frames) * (split == "test")
        folder = self.workdir / "data" / fingerprint([config.system.to_dict(), seed, frames])

        def progress(results: Iterable, total: int) -> Iterable:
            label = f"simulating {split} data"
            return tqdm(results, label, total, unit="trajectory", disable=not is_primary())

        return simulate(folder, self.system, split, size.count, frames, seed, progress)

    def trajectories(self, split: str) -> list:
        if self.dataset:
            return self.dataset.splits[split]
        return load_trajectories(self.simulate(split), self.system)

    def observe(self, truth: np.ndarray, rng: np.random.Generator) -> Observations:
        """The config's task, with its noise."""
        task, noise = Task.named(self.config.task), self.config.test.noise_std
        return task.observe(np.asarray(self.system.masked(truth, np.nan)), noise, rng)

    def twin(self, split: str, count: int, frames: int) -> Twin:
        """Up to `count` stretches of `frames` frames, of which the forecast frames go unobserved.

        Trajectories that are too short shorten the stretches.
        """
        data, blind = self.trajectories(split), self.config.forecast_frames
        span = min(1 + frames + blind, max(map(len, data)))
        if span <= 1 + blind and frames:
            raise InputError(f"the {split} data is too short for {blind} forecast frames")
        starts = [(s, i) for i, x in enumerate(data) for s in range(0, len(x) - span + 1, span)]
        states = np.stack([data[i][s : s + span] for s, i in sorted(starts)[:count]])
        rng = np.random.default_rng(self.config.seed)
        seen = [self.observe(x[1 : span - blind], rng).padded(blind) for x in states]
        return Twin(states[:, 0], states[:, 1:], seen)

    def provenance(self) -> dict[str, Any]:
        """The attributes that every output carries."""
        return {
            "config": self.config.to_json(),
            "weights": json.dumps(self.used),
            "version": __version__,
            "method": self.config.method,
            "forecaster": self.forecaster_name,
        }

    @property
    def forecaster_name(self) -> str:
        hybrid = self.config.forecaster.architecture.core == "solver"
        return "hybrid (uses the equations)" if hybrid else "learned from data alone"
