"""Figures. They are built without pyplot, so they need no display and set no global state."""

from typing import Any

import numpy as np
from matplotlib.animation import ArtistAnimation
from matplotlib.figure import Figure

from preview_da.metrics import rmsd, view_errors
from preview_da.observations.streams import Observations
from preview_da.systems.base import Domain, System

COLUMNS = 6


def _features(x: np.ndarray, system: System) -> np.ndarray:
    return np.asarray(system.features(x)) if x.shape[-1] > 1 else x[..., :0]


def _image(states: np.ndarray, system: System) -> np.ndarray:
    """What is drawn of a state: the first feature of several fields, or else the first field."""
    features = _features(states, system)
    return np.asarray(features if features.size else system.masked(states, np.nan))[..., 0]


def _style(images: np.ndarray) -> dict[str, Any]:
    middle = np.nanmean(images)
    reach = np.nanquantile(np.abs(images - middle), 0.998)
    return {"cmap": "RdBu_r", "vmin": middle - reach, "vmax": middle + reach, "origin": "lower"}


def _seen_image(seen: Observations, system: System) -> np.ndarray:
    """One frame's observations as the other rows show states."""
    values = np.where(seen.mask, seen.values, np.nan)
    thinning = system.domain.shape[0] / values.shape[0]
    features = _features(values, system)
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

    rows = {"observations": np.stack([_seen_image(observations[i], system) for i in frames])}
    rows |= {method: _image(analysis[0, frames], system), "truth": _image(truth[0, frames], system)}
    rows |= {name: _image(states[0, frames], system) for name, states in others}
    style = _style(rows["truth"])

    figure = Figure((10, 1.62 * len(rows) + 2.6), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=(1.62 * len(rows), 2.6))[:, 0]
    axes = top.subplots(len(rows), len(frames), squeeze=False)
    for (name, row), line in zip(rows.items(), axes, strict=True):
        line[0].set_ylabel(name)
        for image, frame, axis in zip(row, frames, line, strict=True):
            _show(axis, image, style)
            axis.set_title(f"frame {frame + 1}" * (name == "observations"))

    axis = bottom.subplots()
    for name, states in estimates.items():
        view, error = next(iter(view_errors((states - truth).swapaxes(0, 1), system).items()))
        axis.semilogy(1 + np.arange(len(error)), rmsd(error, kept=1), label=name)
    axis.set(xlabel="frame", ylabel=f"{view} RMSD")
    axis.grid(alpha=0.3)
    axis.legend()
    return figure


def animation(system: System, runs: dict[str, np.ndarray]) -> ArtistAnimation:
    """The trajectories `[frame, *grid, field]` side by side, on the first one's colour scale."""
    images = [_image(states, system) for states in runs.values()]
    figure = Figure((2.6 * len(runs), 2.8), layout="constrained")
    axes, style = figure.subplots(1, len(runs), squeeze=False, sharey=True)[0], _style(images[0])
    for axis, name in zip(axes, runs, strict=True):
        axis.set(xticks=[], yticks=[], title=name)

    def draw(axis: Any, image: np.ndarray) -> Any:
        return axis.plot(image, "C0")[0] if image.ndim == 1 else axis.imshow(image.T, **style)

    return ArtistAnimation(
        figure, [list(map(draw, axes, f)) for f in zip(*images, strict=True)], 120
    )


def errors(domain: Domain, times: np.ndarray, error: np.ndarray) -> Figure:
    """For each field of `error[sample, frame, *grid, field]`: its RMS in time, and in space."""
    figure = Figure((11, 3.2 * len(domain.fields)), layout="constrained")
    rows = figure.subplots(len(domain.fields), 2, squeeze=False)
    known, squares = (
        np.isfinite(error) * domain.geometry.areas[..., None],
        np.nan_to_num(error) ** 2,
    )
    space, is_dated = (
        tuple(range(2, error.ndim - 1)),
        domain.dates and domain.calendar == "standard",
    )
    with np.errstate(invalid="ignore"):
        series, maps = (
            np.sqrt((known * squares).sum(x) / known.sum(x)) for x in ((0, *space), (0, 1))
        )
    for i, (field, (left, right)) in enumerate(zip(domain.fields, rows, strict=True)):
        unit = domain.attrs(field).get("units")
        label = f"RMS error of {field}" + (f" ({unit})" if unit else "")
        left.plot(domain.clock.times(times) if is_dated else times, series[:, i])
        left.set(ylabel=label, ylim=(0, None))
        left.tick_params("x", labelrotation=30 * is_dated)
        left.grid(alpha=0.3)
        if len(domain.shape) == 1:
            right.plot(*domain.coords.values(), maps[..., i])
        else:
            mesh = right.pcolormesh(*domain.coords.values(), maps[..., i].T, cmap="magma_r", vmin=0)
            figure.colorbar(mesh, ax=right, label=label)
        right.set(**dict(zip(("xlabel", "ylabel"), domain.dims, strict=False)))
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


def _show(axis: Any, image: np.ndarray, style: dict[str, Any]) -> None:
    axis.plot(image) if image.ndim == 1 else axis.imshow(image.T, **style)
    axis.set(xticks=[], yticks=[])


def _spectra(axis: Any, spectra: dict[str, np.ndarray]) -> None:
    (_, truth), *others = spectra.items()
    k = np.arange(1, len(truth))
    axis.loglog(k, truth[1:], "k", linewidth=5, alpha=0.25, label="truth")
    for i, (name, values) in enumerate(others):
        dashes = ":" if "untransported" in name else "-" if i < 10 else "--"
        axis.loglog(k, values[1:], dashes, linewidth=1.2, label=name)
    axis.set(xlabel="k", ylabel="spectrum", ylim=(truth[1:].min() / 30, truth.max() * 30))


def draws(system: System, states: dict[str, np.ndarray], spectra: dict[str, np.ndarray]) -> Figure:
    """A row of each of `states[n, *grid, field]`, above `spectra`. The truth leads both."""
    figure = Figure((10, 7), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    rows = {
        name: _image(x[:: max(len(x) // COLUMNS, 1)][:COLUMNS], system)
        for name, x in states.items()
    }
    style = _style(next(iter(rows.values())))
    axes = top.subplots(len(rows), COLUMNS, squeeze=False, sharey=True)
    for (name, images), line in zip(rows.items(), axes, strict=True):
        line[0].set_ylabel(name)
        for image, axis in zip(images, line, strict=False):
            _show(axis, image, style)
    _spectra(axis := bottom.subplots(), spectra)
    axis.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def spectra(panels: dict[str, dict[str, np.ndarray]]) -> Figure:
    """One panel for each resolution."""
    figure = Figure((3.6 * len(panels) + 4, 4.2), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axis, (title, curves) in zip(axes, panels.items(), strict=True):
        _spectra(axis, curves)
        axis.set_title(title)
    axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)
    return figure


def ensembles(system: System, start: np.ndarray, members: dict[str, np.ndarray]) -> Figure:
    """The start, then two members, the mean and the spread of each `[member, *grid, field]`."""
    figure = Figure((10, 2.1 * len(members)), layout="constrained")
    axes, start = figure.subplots(len(members), 5, squeeze=False), _image(start, system)
    style = _style(_image(next(iter(members.values())), system))
    for (name, states), line in zip(members.items(), axes, strict=True):
        x = _image(states, system)
        images = {"start": start, "member 1": x[0], "member 2": x[-1]}
        for axis, (title, image) in zip(
            line, (images | {"mean": x.mean(0), "spread": x.std(0)}).items(), strict=True
        ):
            _show(axis, image, style)
            axis.set_title(title)
        line[0].set_ylabel(name)
    return figure
