"""One run of the program: its config, its system and its data."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from preview_da import __version__
from preview_da.errors import InputError
from preview_da.io.trajectories import load_trajectories, simulate
from preview_da.io.weights import fingerprint
from preview_da.observations.streams import Observations, Task
from preview_da.systems.base import System
from preview_da.systems.kolmogorov import kolmogorov

from .config import load_config

SYSTEMS = {"kolmogorov": kolmogorov}


@dataclass
class Job:
    """`spec` and `overrides` are the config as typed. `used` records the weights loaded so far."""

    config: ConfigDict
    workdir: Path
    spec: str
    overrides: list[str]
    used: dict[str, Any] = field(default_factory=dict)

    @property
    def command(self) -> str:
        """Repeats this run when given a mode."""
        program = "preview-da" if "." in __package__ else "python -m experiments.main"
        arguments = [f"--config={self.spec}", f"--workdir={self.workdir}", *self.overrides]
        return f"{program} {shlex.join(arguments)}"

    def for_task(self, task: str) -> "Job":
        overrides = [*self.overrides, f"--config.task={task}"]
        return Job(load_config(self.spec, overrides)[0], self.workdir, self.spec, overrides)

    @cached_property
    def system(self) -> System:
        settings = self.config.system.to_dict()
        if (name := settings.pop("name")) not in SYSTEMS:
            raise InputError(f"unknown system {name!r}: choose from {', '.join(SYSTEMS)}")
        return SYSTEMS[name](**settings)

    def simulate(self, split: str) -> list[Path]:
        """The files of a split. Test trajectories follow the run's seed, and add a first frame."""
        config = self.config
        size = config.test if split == "test" else config.data[split]
        seed = config.seed if split == "test" else config.data.seed
        frames = size.frames + (split == "test")
        folder = self.workdir / "data" / fingerprint([config.system.to_dict(), seed, frames])

        def progress(results: Iterable, total: int) -> Iterable:
            return tqdm(results, f"simulating {split} data", total, unit="trajectory")

        return simulate(folder, self.system, split, size.count, frames, seed, progress)

    def trajectories(self, split: str) -> list[np.ndarray]:
        return load_trajectories(self.simulate(split), self.system)

    def twin(self, split: str, count: int, frames: int) -> tuple[np.ndarray, np.ndarray, list]:
        """First states, the `frames` that follow them, and the task's observations of those."""
        states = np.stack([x[: frames + 1] for x in self.trajectories(split)[:count]])
        task = Task.named(self.config.task)
        return states[:, 0], states[:, 1:], [task.observe(x[1:]) for x in states]

    def empty_stream(self, frames: int, arrivals: bool = False) -> Observations:
        """One cell's worth of zeros, with the task's arrival times or with none."""
        domain = self.system.domain
        every = Task.named(self.config.task).every if arrivals else frames + 1
        zeros = np.broadcast_to(np.float32(0), (frames, *domain.state_shape))
        return Task(False, max(domain.shape), every).observe(zeros)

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
