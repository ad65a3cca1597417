"""Figures. They are built without pyplot, so they need no display and set no global state."""

import numpy as np
from matplotlib.figure import Figure

from preview_da.metrics import rmsd
from preview_da.observations.streams import Observations
from preview_da.systems.base import System

COLUMNS = 6


def _seen_image(seen: Observations, system: System) -> np.ndarray:
    """One frame's observations as the other rows show states: their feature, or the first field."""
    values = np.where(seen.mask, seen.values, np.nan)
    thinning = system.domain.shape[0] / values.shape[0]
    features = np.asarray(system.features(values))
    return features[..., 0] / thinning if features.size else values[..., 0]


def comparison(
    system: System,
    observations: Observations,
    truth: np.ndarray,
    estimates: dict[str, np.ndarray],
) -> Figure:
    """Snapshots of the first trajectory, above the error of all against time.

    `truth` and each estimate are `[sample, frame, *grid, field]`, from frame 1.
    """
    (method, analysis), *others = estimates.items()
    arrivals = np.flatnonzero(observations.arrived)
    arrivals = arrivals if len(arrivals) else np.arange(truth.shape[1])
    frames = np.unique(arrivals[np.linspace(0, len(arrivals) - 1, COLUMNS).astype(int)])

    def images(states: np.ndarray) -> np.ndarray:
        features = np.asarray(system.features(states[0, frames]))
        return (features if features.size else states[0, frames])[..., 0]

    rows = {"observations": np.stack([_seen_image(observations[i], system) for i in frames])}
    rows |= {method: images(analysis), "truth": images(truth)}
    rows |= {name: images(states) for name, states in others}
    limit = np.quantile(np.abs(rows["truth"]), 0.998)

    figure = Figure((10, 1.62 * len(rows) + 2.6), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(1.62 * len(rows), 2.6))
    axes = top.subplots(len(rows), len(frames), squeeze=False)
    for (name, row), line in zip(rows.items(), axes, strict=True):
        line[0].set_ylabel(name)
        for image, frame, axis in zip(row, frames, line, strict=True):
            if image.ndim == 1:
                axis.plot(image)
            else:
                axis.imshow(image.T, "RdBu_r", vmin=-limit, vmax=limit, origin="lower")
            axis.set(xticks=[], yticks=[], title=f"frame {frame + 1}" * (name == "observations"))

    axis = bottom.subplots()
    for name, states in estimates.items():
        error = rmsd((states - truth).swapaxes(0, 1), kept=1)
        axis.semilogy(1 + np.arange(len(error)), error, label=name)
    axis.set(xlabel="frame", ylabel=f"{system.names[0]} RMSD")
    axis.grid(alpha=0.3)
    axis.legend()
    return figure


def error_against_time(curves: dict[str, list[tuple[float, float]]], title: str) -> Figure:
    """One line for each method, through its (seconds, error) at each level of effort."""
    figure = Figure((7, 4.2), layout="constrained")
    axis = figure.subplots()
    for name, points in curves.items():
        axis.loglog(*zip(*sorted(points), strict=True), "o-", label=name)
    axis.set(xlabel="seconds a trajectory", ylabel="RMSD", title=title)
    axis.grid(alpha=0.3, which="both")
    axis.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure
