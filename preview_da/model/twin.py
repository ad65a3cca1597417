"""Twin experiments: true trajectories, and synthetic observations of them."""

from typing import NamedTuple

import numpy as np

from preview_da.errors import InputError
from preview_da.model.stages import Stages
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task
from preview_da.settings.running import Trial
from preview_da.settings.training import Split
from preview_da.systems.base import System


class Twin(NamedTuple):
    """The forecaster's first states, the frames that follow them, and the observations of those.

    `times[sample]` are those of the first states.
    """

    first: np.ndarray
    truth: np.ndarray
    seen: list[Observations]
    times: np.ndarray

    def head(self, count: int) -> Twin:
        """The first `count` trajectories."""
        return Twin(*(part[:count] for part in self))  # type: ignore[arg-type]


def observe(
    system: System, trial: Trial, truth: np.ndarray, rng: np.random.Generator
) -> Observations:
    """The trial's task, with its noise."""
    return Task.named(trial.task).observe(
        system.masked(np.asarray(truth), np.nan), trial.noise_std, rng
    )


def size_of(trial: Trial, blind: int = 0) -> Split:
    """What a simulator must make for `trial`: a first frame more, and `blind` at the end."""
    return Split(trial.count, 1 + trial.frames + blind)


def twin(stages: Stages, trial: Trial, seed: int, blind: int = 0, split: str = "test") -> Twin:
    """Up to `trial.count` stretches, which end in `blind` more frames that go unobserved.

    Trajectories that are too short shorten the stretches. Test trajectories follow `seed`.
    """
    size = size_of(trial, blind)
    data = stages.trajectories(split, **({"size": size, "seed": seed} if split == "test" else {}))
    span = min(size.frames, max(map(len, data)))
    if span <= 1 + blind:
        raise InputError(f"the {split} data is too short for {blind} forecast frames")
    starts = [(s, i) for i, x in enumerate(data) for s in range(0, len(x) - span + 1, span)]
    starts, origins = (
        sorted(starts)[: trial.count],
        stages.source.starts(split) or [0.0] * len(data),
    )
    states = np.stack([data[i][s : s + span] for s, i in starts])
    times = np.array([origins[i] + s * stages.system.domain.interval for s, i in starts])
    rng = np.random.default_rng(seed)
    seen = [observe(stages.system, trial, x[1 : span - blind], rng).padded(blind) for x in states]
    return Twin(stages.encode(states[:, 0], times), states[:, 1:], seen, times)
