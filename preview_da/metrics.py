"""Scores of `states[sample, member, frame, *grid, field]` against `truth[sample, frame, ...]`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from preview_da.basis import Basis
from preview_da.systems.base import System


def _mean(values: np.ndarray, kept: int) -> np.ndarray:
    """The mean over all but the first `kept` axes."""
    return np.asarray(values).reshape(*values.shape[:kept], -1).mean(-1, "float64")


def rmsd(error: np.ndarray, kept: int = 0) -> np.ndarray:
    """The RMS of `error` over all but its first `kept` axes."""
    return np.sqrt(_mean(error**2, kept))


def crps(members: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The unbiased CRPS of `members[member, ...]` at each value. For one member, the error."""
    size = len(members)
    ranks = 2 * np.arange(size) - (size - 1)
    spread = np.tensordot(ranks, np.sort(members, 0), 1) / max(size * (size - 1), 1)
    return np.abs(members - truth).mean(0) - spread


def gaussian_crps(error: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The CRPS of a normal distribution whose mean has that `error`."""
    from scipy.special import erf

    z = error / np.maximum(std, np.finfo("float32").tiny)
    return (
        error * erf(z / 2**0.5)
        + std * (2**0.5 * np.exp(-(z.clip(-30, 30) ** 2) / 2) - 1) / np.pi**0.5
    )


def spread_skill(members: np.ndarray, truth: np.ndarray) -> float:
    """1 for a calibrated ensemble `members[member, ...]`, whatever its size."""
    variance = _mean(members.var(0, ddof=1), 0) * (1 + 1 / len(members))
    return float(np.sqrt(variance) / rmsd(members.mean(0) - truth))


def decorrelation_frames(x: np.ndarray, truth: np.ndarray, threshold: float = 0.9) -> int:
    """How many frames of `x[frame, ...]` pass before the correlation falls below `threshold`."""
    a, b = (y.reshape(len(y), -1) - _mean(y, 1)[:, None] for y in (x, truth))
    correlation = (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1))
    return int(np.argmin(np.append(correlation >= threshold, False)))


def spectrum(x: np.ndarray, space: int | Basis) -> np.ndarray:
    """½⟨|x|²⟩ of `x[..., *grid, field]` in shells of wavenumber 0, 1, 2, …, averaged over `...`.

    `space` is the domain's basis, or the number of axes if all are periodic.
    """
    basis = space
    if not isinstance(basis, Basis):
        basis = Basis(x.shape[-basis - 1 : -1], (True,) * basis)
    frames = np.asarray(x).reshape(-1, *basis.shape, x.shape[-1])
    channels = np.moveaxis(frames, 0, -2).reshape(*basis.shape, -1)
    power = (np.abs(basis.modes(channels)) ** 2).sum(0, "float64") / frames[..., 0].size
    shells = np.floor(basis.wavenumbers + 0.5).astype(int)
    return np.bincount(shells.ravel(), (basis.copies * power / 2).ravel())


def band_errors(drawn: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Mean relative errors of two spectra that end at N/2, in bands that part at N/16 and 3N/16."""
    k, size = np.arange(1, len(true)), 2 * (len(true) - 1)
    error = np.abs(drawn[1:] / np.maximum(true[1:], 1e-30) - 1)
    bands = np.digitize(k, (max(size / 16, 2), max(3 * size / 16, 3)))
    names = {name: bands == i for i, name in enumerate(("low", "middle", "high"))} | {"all": k > 0}
    return {name: float(error[band].mean()) for name, band in names.items() if band.any()}


def flatness(x: np.ndarray, periodic: tuple[bool, ...]) -> float:
    """⟨δ⁴⟩/⟨δ²⟩² of the differences δ between neighbours in `x[n, *grid]`: 3 if Gaussian."""
    squares = np.concatenate([step.ravel() ** 2 for step in _increments(x, periodic)])
    return float(np.mean(squares**2, dtype="float64") / squares.mean(dtype="float64") ** 2)


def kl_divergence(true: np.ndarray, drawn: np.ndarray) -> dict[str, float]:
    """KL(true ‖ drawn) between Gaussian kernel estimates from two samples of a number.

    Its `standard_error` is from a bootstrap.
    """
    width, rng = 1.06 * true.std() * len(true) ** -0.2, np.random.default_rng(0)
    grid = np.linspace(true.min() - 3 * width, true.max() + 3 * width, 256)
    kernels = [np.exp(-(((x[:, None] - grid) / width) ** 2) / 2) for x in (true, drawn)]

    def estimate(choose: Callable[[int], Any]) -> float:
        # One more sample, spread over the grid, keeps an empty tail from dominating.
        p, q = (k[choose(len(k))].sum(0) / (np.sqrt(2 * np.pi) * width) for k in kernels)
        p, q = ((x + 1 / np.ptp(grid)) / (n + 1) for x, n in ((p, len(true)), (q, len(drawn))))
        return float(np.trapezoid(p * np.log(p / q) - p + q, grid))

    again = [estimate(lambda n: rng.integers(n, size=n)) for _ in range(100)]
    return {"value": estimate(np.arange), "standard_error": float(np.std(again))}


def _increments(x: np.ndarray, periodic: tuple[bool, ...]) -> Iterator[np.ndarray]:
    for axis, wraps in enumerate(periodic, 1):
        yield np.roll(x, 1, axis) - x if wraps else np.diff(x, axis=axis)


def total_variation(x: np.ndarray, periodic: tuple[bool, ...]) -> np.ndarray:
    """The mean absolute difference between neighbours, for each frame of `x[frame, ...]`."""
    return np.sum([_mean(np.abs(step), 1) for step in _increments(x, periodic)], 0)


def _relative(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.abs(estimate - truth).mean() / np.abs(truth).mean())


def view_errors(error: np.ndarray, system: System) -> dict[str, np.ndarray]:
    """`error[..., *grid, field]` as `[..., value]` for each of the system's views, without land."""
    ndim, fields = len(system.domain.shape), system.domain.fields
    if system.views:
        views = {
            name: np.asarray(view(system.masked(error))) for name, view in system.views.items()
        }
        return {name: x.reshape(*x.shape[: -ndim - 1], -1) for name, x in views.items()}
    valid = np.ones(system.domain.state_shape, bool) if system.valid is None else system.valid
    return {field: error[..., i][..., valid[..., i]] for i, field in enumerate(fields)}


def trajectory_scores(members: np.ndarray, truth: np.ndarray, system: System) -> dict[str, float]:
    """One trajectory's scores. RMSDs are the ensemble mean's, and physics is the first member's."""
    domain, errors, scores = system.domain, view_errors(members - truth, system), {}
    for name, error in errors.items():
        scores[f"{name}_rmsd"] = float(rmsd(error.mean(0)))
    for name, error in errors.items():
        scores[f"{name}_crps"] = float(crps(error, np.zeros(())).mean())
        if len(members) > 1:
            scores[f"{name}_spread_skill"] = spread_skill(error, np.zeros(()))
    axes = tuple(range(truth.ndim - 1))
    centre, deviation = (0, 1) if system.views else (truth.mean(axes), truth.std(axes))
    mean, draw, scaled = ((x - centre) / deviation for x in (members.mean(0), members[0], truth))
    scores["decorrelation_time"] = decorrelation_frames(mean, scaled) * domain.interval
    shells = slice(1, min(domain.shape) // 2)
    drawn, true = (spectrum(x, domain.basis)[shells] for x in (draw, scaled))
    resolved = true > 1e-8 * true.max()  # Weaker shells hold only rounding errors.
    scores["spectrum_error"] = float(np.mean(np.abs(drawn[resolved] / true[resolved] - 1)))
    scores["total_variation_error"] = _relative(
        *(total_variation(x, domain.periodic) for x in (draw, scaled))
    )
    for name, quantity in system.quantities.items():
        scores[f"{name}_error"] = _relative(*(np.asarray(quantity(x)) for x in (members[0], truth)))
    return scores


def scores(states: np.ndarray, truth: np.ndarray, system: System) -> dict[str, dict]:
    """Each score's `value` over all trajectories, and its `standard_error` if there are several.

    RMSDs pool all values before the root is taken.
    """
    each = [trajectory_scores(*pair, system) for pair in zip(states, truth, strict=True)]
    summary = {}
    for name in each[0]:
        values = np.array([row[name] for row in each])
        value = rmsd(values) if name.endswith("_rmsd") else values.mean()
        error = float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else None
        summary[name] = {"value": float(value), "standard_error": error}
    return summary
