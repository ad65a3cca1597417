"""What a controller trains on: windows that continue its own earlier analyses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from preview_da.basis import Basis
from preview_da.errors import InputError
from preview_da.observations.networks import (
    MAX_GAP,
    Observer,
    poor_network,
    random_network,
    regular,
)
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task
from preview_da.settings.training import Curriculum
from preview_da.systems.base import System
from preview_da.training.windows import Trajectories, random_windows

IRREGULAR = {"random": random_network, "poor": poor_network}
SLOTS = 12  # Episodes that take turns, so that successive batches are unrelated.
BLUR = 0.16, 0.5  # The range of the finest frequency that a blurred start keeps, of the grid's.


class Example(NamedTuple):
    """`truth` includes the frame before the window. A `fresh` episode begins from `start`.

    `maps` are those of a patch.
    """

    truth: Any
    observations: Observations
    start: Any
    fresh: Any
    position: Any
    lookahead: Any
    maps: Any = None


def is_regular(task: str | Observer) -> bool:
    """Whether it names a fixed pattern, such as "masked_s4"."""
    return isinstance(task, str) and task not in IRREGULAR


def observers(curriculum: Curriculum, system: System, deviation: np.ndarray) -> list[Observer]:
    """One for each of the curriculum's tasks, all with the same shapes."""
    domain = system.domain
    named = {task: Task.named(str(task)) for task in curriculum.each_task if is_regular(task)}
    if any(curriculum.window % task.every for task in named.values()):
        raise InputError(f"a window of {curriculum.window} frames must end on every task's arrival")
    sizes = [[len(matrix) for matrix in task.matrices(domain.shape)] for task in named.values()]
    irregular = any(task in IRREGULAR for task in curriculum.each_task)
    rows = np.max(sizes + [list(domain.shape)] * irregular or [[0]], 0)
    shape, noise = tuple(map(int, rows)), curriculum.noise_std
    known = {name: regular(task, shape, noise) for name, task in named.items()}
    known |= {name: make(system, deviation) for name, make in IRREGULAR.items()}
    return [known[task] if isinstance(task, str) else task for task in curriculum.each_task]


def blurred(rng: np.random.Generator, x: np.ndarray, basis: Basis) -> np.ndarray:
    """Without its fine scales, as the first analysis of a cold start is."""
    kept = basis.fineness < rng.uniform(*BLUR)
    return np.asarray(basis.field(basis.modes(x) * kept), x.dtype)


def episodes(
    data: Trajectories,
    curriculum: Curriculum,
    networks: list[Observer],
    lookahead: int,
    batch: int,
    system: System,
) -> Callable[..., Example]:
    """`step -> examples`, each continuing the one `SLOTS` steps before it unless it is `fresh`."""
    frames, varied = curriculum.window, not all(map(is_regular, curriculum.each_task))
    beyond = lookahead * varied  # A regular window ends on an arrival, and needs no more.
    length = max(min(curriculum.episode, (min(map(len, data)) - 1 - beyond) // frames), 1)
    pick = random_windows(data, length * frames + beyond + 1, system.shifts)

    def example(step: int, index: int) -> Example:
        visit, slot = divmod(step, SLOTS)
        stream = slot * batch + index
        episode, part = divmod(visit + stream, length)
        seed, start = [curriculum.seed, stream, episode], part * frames
        rng, before = np.random.default_rng(seed), min(MAX_GAP * varied, start)
        span = slice(start - before, start + frames + beyond + 1)
        truth = (window := pick(rng)).read(span)
        seen = networks[(stream + episode) % len(networks)]([*seed, 1], truth[1:], start - before)
        position = np.argmax(np.append(seen.arrived[:before][::-1], True)) if before else 0
        x0, horizon = truth[before], lookahead
        if varied:
            horizons = [lookahead, 0, int(rng.integers(lookahead + 1))]
            horizon = int(rng.choice(horizons, p=[0.65, 0.2, 0.15]))
            x0 = blurred(rng, x0, system.domain.basis) if rng.random() < 0.3 else x0
        scalars = np.array(part == 0 or visit == 0), np.int32(position), np.int32(horizon)
        return Example(
            truth[before : before + frames + 1], seen[before:], x0, *scalars, window.maps
        )

    def batches(step: int, rows: Any = range(batch)) -> Example:
        return jax.tree.map(
            lambda *leaves: np.stack(leaves), *(example(step, int(i)) for i in rows)
        )

    return batches
