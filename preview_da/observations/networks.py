"""Observing networks to train on: the regular tasks, and random ones."""

from collections.abc import Callable, Sequence

import numpy as np

from preview_da.observations.operators import apply_along_axes, interpolation
from preview_da.observations.streams import Observations, on_grid
from preview_da.observations.tasks import Task
from preview_da.systems.base import Domain, System

Observer = Callable[[Sequence[int], np.ndarray, int], Observations]
"""`(seed, truth, start) -> observations` of `truth`, whose first row is frame `start + 1`.

The seed is the episode's. A frame must get the same observations in every call that includes it,
and all results must have the same shapes.
"""

MAX_NOISE = 0.3  # Of a field's deviation.
MAX_GAP = 8
POOR_STATIONS, POOR_GAP = (10, 250), 30
TASKS = ("masked_s2", "masked_s4", "masked_s4", "downsample_x2", "downsample_x4")


def regular(task: Task, rows: tuple[int, ...], noise_std: float = 0.0) -> Observer:
    """The observer that always gives `task`'s pattern, padded to `rows`."""

    def observe(seed: Sequence[int], truth: np.ndarray, start: int) -> Observations:
        rng = np.random.default_rng([*seed, start]) if noise_std else None
        return task.observe(truth, noise_std, rng, rows, start)

    return observe


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _geometry(rng: np.random.Generator, domain: Domain) -> tuple[list[np.ndarray], float]:
    """The matrices of a separable operator, and the share of its values that are seen."""
    kind = rng.choice(["stride", "blocks", "points", "stations"], p=[0.25, 0.2, 0.4, 0.15])
    line = len(domain.shape) == 1  # A line needs a larger share than a plane does.
    if kind == "points":
        return [np.eye(size) for size in domain.shape], _log_uniform(rng, 0.02, 0.3) ** (
            1 - line / 2
        )
    if kind == "stations":
        axes = zip(domain.shape, domain.periodic, strict=True)
        matrices = [interpolation(n, rng.uniform(0, n - 1, n), wraps) for n, wraps in axes]
        return matrices, _log_uniform(rng, 0.02, 0.15) ** (1 - line / 2)
    share = 1.0 if rng.random() < 0.7 else rng.uniform(0.5, 1)
    factor = int(rng.choice([2, 4, 4, 8]))
    if kind == "blocks" and not any(size % factor for size in domain.shape):
        return Task(True, factor, 1).matrices(domain.shape), share
    stride = int(rng.choice([2, 3, 4, 4, 5, 6, 8]))
    return [np.eye(size)[rng.integers(min(stride, size)) :: stride] for size in domain.shape], share


def random_network(system: System, deviation: np.ndarray) -> Observer:
    """Draws a geometry, gaps, holes, fields and noise levels afresh for each episode.

    `deviation` is each field's, and sets the scale of the noise.
    """
    domain, valid = system.domain, True if system.valid is None else system.valid
    regulars = [Task.named(name) for name in TASKS]
    regulars = [task for task in regulars if not any(n % task.spacing for n in domain.shape)]

    def observe(seed: Sequence[int], truth: np.ndarray, start: int) -> Observations:
        rng = np.random.default_rng([*seed, 0])
        noise = 0.0 if rng.random() < 0.2 else MAX_NOISE * min(rng.lognormal(-1.3, 0.8), 1)
        fields, hole = np.ones(len(domain.fields), bool), np.zeros(domain.shape, bool)
        uneven, moving = rng.random() < 0.25, rng.random() < 0.6
        if regulars and rng.random() < 0.3:
            task = regulars[rng.integers(len(regulars))]
            matrices, share, gaps = task.matrices(domain.shape), 1.0, np.full(1024, task.every)
            noise, uneven = noise * (rng.random() < 0.3), False
        else:
            (matrices, share), longest = (
                _geometry(rng, domain),
                rng.choice([1, 2, 4, 6, 6, MAX_GAP]),
            )
            gaps = rng.integers(1, longest + 1, 1024)
            gaps = gaps if rng.random() < 0.6 else np.full_like(gaps, gaps[0])
            fields[rng.integers(len(fields))] = len(fields) == 1 or rng.random() < 0.88
            hole[tuple(slice(rng.integers(n // 2 + 1)) for n in domain.shape)] = rng.random() < 0.15

        matrices = [np.pad(m, [(0, m.shape[1] - len(m)), (0, 0)]) for m in matrices]
        hole = np.roll(hole, rng.integers(domain.shape), range(hole.ndim))
        clear = apply_along_axes(matrices, (~hole[..., None] & fields & valid)[None])[0]
        visible = abs(clear - 1) < 1e-3
        fixed = rng.random(visible.shape) < share
        std = noise * deviation * (rng.lognormal(0, 0.6, visible.shape) if uneven else 1)
        values = np.full(truth.shape, np.nan, "float32")
        for row in np.flatnonzero(np.isin(start + 1 + np.arange(len(truth)), np.cumsum(gaps))):
            rng = np.random.default_rng([*seed, start + 1 + int(row)])
            seen = visible & (rng.random(visible.shape) < share if moving else fixed)
            exact = apply_along_axes(matrices, truth[row : row + 1])[0]
            values[row] = np.where(seen, exact + std * rng.standard_normal(seen.shape), np.nan)
        return on_grid(matrices, values, std)

    return observe


def poor_network(system: System, deviation: np.ndarray) -> Observer:
    """A few fixed stations, perhaps in only half of the domain, and now and then a long gap."""
    domain, valid = system.domain, True if system.valid is None else system.valid
    matrices, cells = [np.eye(size) for size in domain.shape], int(np.prod(domain.shape))

    def observe(seed: Sequence[int], truth: np.ndarray, start: int) -> Observations:
        rng = np.random.default_rng([*seed, 0])
        std = deviation * MAX_NOISE * min(rng.lognormal(-1.2, 0.6), 1)
        count, seen = (
            _log_uniform(rng, *np.minimum(POOR_STATIONS, cells / 3)),
            np.ones(domain.shape),
        )
        if rng.random() < 0.4:
            axis = rng.integers(seen.ndim)
            np.moveaxis(seen, axis, 0)[: domain.shape[axis] // 2] = 0
            seen, count = np.roll(seen, rng.integers(domain.shape[axis]), axis), 2 * count
        stations = (rng.random(seen.shape) * seen.sum() < count * seen)[..., None] & valid
        gaps = np.full(1024, rng.choice([1, 1, 1, 2, 4]))
        gaps = np.where(rng.random(1024) < gaps / 200, rng.integers(1, POOR_GAP + 1, 1024), gaps)
        values = np.full(truth.shape, np.nan, "float32")
        for row in np.flatnonzero(np.isin(start + 1 + np.arange(len(truth)), np.cumsum(gaps))):
            noise = np.random.default_rng([*seed, start + 1 + int(row)]).normal(size=truth[0].shape)
            values[row] = np.where(stations, truth[row] + std * noise, np.nan)
        return on_grid(matrices, values, std)

    return observe
