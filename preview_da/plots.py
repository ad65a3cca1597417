"""Figures. They are built without pyplot, so they need no display and set no global state."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.animation import ArtistAnimation
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from preview_da.errors import InputError
from preview_da.figures import captions, colours
from preview_da.figures.captions import LITERAL, Quantity
from preview_da.figures.chart import INK, Chart
from preview_da.figures.page import BAR, Page
from preview_da.metrics import rmsd, view_errors
from preview_da.observations.streams import Observations
from preview_da.systems.base import Domain, System

COLUMNS = 6
WIDE_COLUMNS = 4  # For maps that are much wider than high.
WIDE = 1.2
HEADROOM = 0.15  # Above and below a line, as a share of its range.
# In inches.
SNAPSHOT, WIDE_SNAPSHOT, ERROR_MAP, SERIES = (1.6, 1.6), (2.7, 1.9), (5.0, 3.0), (5.2, 2.0)
LEFT, RIGHT, TOP, GUTTER, RULER = 1.05, 1.15, 0.4, 0.14, 0.65
LEAST_HEIGHT = 1.1  # Of a row, for its name.
LETTERS_AN_INCH = 13


def _features(x: np.ndarray, system: System) -> np.ndarray:
    return np.asarray(system.features(x)) if x.shape[-1] > 1 else x[..., :0]


def _image(states: np.ndarray, system: System) -> np.ndarray:
    """What is drawn of a state: the first feature of several fields, or else the first field.

    Of three dimensions, it is the middle plane of the last.
    """
    features, grid = _features(states, system), system.domain.shape
    image = np.asarray(features if features.size else system.masked(states, np.nan))[..., 0]
    return image[..., grid[2] // 2] if len(grid) == 3 else image


def _style(images: np.ndarray) -> dict[str, Any]:
    middle = np.nanmean(images)
    reach = np.nanquantile(np.abs(images - middle), 0.998)
    return {"cmap": "RdBu_r", "vmin": middle - reach, "vmax": middle + reach, "origin": "lower"}


def _subject(system: System, observations: Observations, x: np.ndarray) -> int | None:
    """The field to show, which is the most observed. None stands for the first feature."""
    if _features(x, system).size:
        return None
    fields = np.asarray(observations.fields)[np.asarray(observations.mask)]
    return int(np.bincount(fields, minlength=1).argmax())


def _draw_seen(
    chart: Chart,
    axis: Any,
    seen: Observations,
    system: System,
    field: int | None,
    scale: colours.Scale,
) -> None:
    """One frame's observations as the other rows show states, or else only their places."""
    domain, values = system.domain, np.where(seen.mask, seen.values, np.nan)
    positions = seen.positions if seen.places is None else seen.places["positions"]
    factor = 1.0 if field is None else captions.quantity(domain, domain.fields[field]).factor
    if seen.places is None and values.ndim == len(domain.state_shape):
        if field is None:
            image = _features(values, system)[..., 0] * len(values) / domain.shape[0]
            if np.isfinite(image).mean() > 0.5:
                return chart.fill(axis, image, scale)
        elif positions is None:
            return chart.fill(axis, factor * values[..., field], scale)
    if positions is None:
        return None
    kept = np.isfinite(values) & (field is None or np.asarray(seen.fields) == field)
    points, values = chart.placed(chart.points(np.asarray(positions)[kept])), factor * values[kept]
    if chart.is_line:
        heights = np.zeros(len(values)) if field is None else values
        chart.dots(axis, np.column_stack([points, heights]), color="C0", gid="observed")
    else:
        style = {"color": INK, "marker": "."} if field is None else {"c": values, **scale.style}
        chart.dots(axis, points, gid="observed", **style)
    return None


def _wrapped(text: str, inches: float) -> str:
    return fill(text, int(inches * LETTERS_AN_INCH), break_long_words=False)


def _from_zero(axis: Any) -> None:
    axis.set_ylim(0, (1 + HEADROOM) * axis.get_ylim()[1])


def _error_curves(
    axis: Any, system: System, errors: dict[str, np.ndarray], field: int | None, along: np.ndarray
) -> None:
    """The RMS over all trajectories of the system's first view, or else of the field shown."""
    view = next(iter(system.views), system.domain.fields[field or 0])
    quantity = captions.quantity(system.domain, view)
    for name, error in errors.items():
        curve = quantity.factor * rmsd(view_errors(error.swapaxes(0, 1), system)[view], kept=1)
        axis.plot(along, curve, "-" if len(curve) > 1 else "o", label=name)
    axis.set_ylabel(_wrapped(quantity.label(f"RMS error of {view}"), SERIES[1]), **LITERAL)
    curves = np.concatenate([line.get_ydata() for line in axis.lines])
    if 0 < curves.min() < curves.max() / 10:
        axis.set_yscale("log")
        axis.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    else:
        _from_zero(axis)
    axis.grid(alpha=0.3)
    for text in axis.legend().get_texts():
        text.set(**LITERAL)


def comparison(
    system: System,
    observations: Observations,
    truth: np.ndarray,
    estimates: dict[str, np.ndarray],
    times: np.ndarray | None = None,
) -> Figure:
    """Snapshots of the first trajectory and its error, above the error of all against time.

    `truth` and each estimate are `[sample, frame, *grid, field]`, from frame 1. `times` has one of
    the clock's numbers for each of those frames.
    """
    domain, chart, count = system.domain, Chart(system.domain), truth.shape[1]
    if times is not None and len(times) != count:
        raise InputError(f"there are {len(times)} times for {count} frames")
    is_wide = np.divide(*chart.size(*SNAPSHOT)) > WIDE
    width, height = chart.size(*(WIDE_SNAPSHOT if is_wide else SNAPSHOT))
    columns = WIDE_COLUMNS if is_wide else COLUMNS
    arrivals = np.flatnonzero(observations.arrived)
    arrivals = arrivals if len(arrivals) else np.arange(count)
    frames = np.unique(arrivals[np.linspace(0, len(arrivals) - 1, columns).astype(int)])

    field = _subject(system, observations, truth[0, frames])
    if field is None:
        names = (name for name, view in system.views.items() if view is system.features)
        quantity = Quantity(next(names, "feature"))
    else:
        quantity = captions.quantity(domain, domain.fields[field])

    def images(states: np.ndarray) -> np.ndarray:
        x = np.asarray(states[0, frames])
        shown = _image(x, system) if field is None else system.masked(x, np.nan)[..., field]
        return quantity.factor * shown

    (method, analysis), *others = ((name, images(x)) for name, x in estimates.items())
    true = images(truth)
    scale = colours.of_states(true, chart.is_map)
    error_scale = colours.of_errors(analysis - true, chart.is_map)
    rows: list[tuple[str, Any]] = [("observations", None), (method, analysis), ("truth", true)]
    rows += [*others, (f"{method} −\N{NO-BREAK SPACE}truth", analysis - true)]

    across, down = max(width, SNAPSHOT[0]) + GUTTER, max(height, LEAST_HEIGHT) + GUTTER
    span, bottom = max(len(frames) * across - GUTTER, SERIES[0]), TOP + len(rows) * down
    page = Page(LEFT + span + RIGHT, bottom + SERIES[1] + 2 * RULER)
    for i, (name, row) in enumerate(rows):
        is_error = i == len(rows) - 1
        middle = 1 - (TOP + i * down + height / 2) / page.height
        style: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "center", "size": 11}
        page.figure.text(LEFT / 4 / page.width, middle, _wrapped(name, down), **style, **LITERAL)
        for j, frame in enumerate(frames):
            title = f"frame {frame + 1}" if times is None else captions.date(domain, times[frame])
            axis = page.panel(LEFT + j * across, TOP + i * down, width, height, title * (i == 0))
            chart.frame(axis, left=j == 0, bottom=is_error)
            if chart.is_line:
                low, high = (error_scale if is_error else scale).levels[[0, -1]]
                axis.set_ylim(low - HEADROOM * (high - low), high + HEADROOM * (high - low))
            if row is None:
                _draw_seen(chart, axis, observations[frame], system, field, scale)
            else:
                chart.fill(axis, row[j], error_scale if is_error else scale)
    if chart.is_line:
        page.figure.text(1 - RIGHT / 1.5 / page.width, 0.6, quantity.label(), **style, **LITERAL)
    else:
        left, tall = LEFT + len(frames) * across, (len(rows) - 2) * down + height
        scale.bar(page.panel(left, TOP, BAR, tall), _wrapped(quantity.label(), tall), "vertical")
        bar = page.panel(left, bottom - down, BAR, height)
        error_scale.bar(bar, _wrapped(quantity.label("error"), down), "vertical")

    axis = page.panel(LEFT, bottom + RULER, span, SERIES[1])
    if times is None:
        axis.set_xlabel("frame")
    along = 1 + np.arange(count) if times is None else captions.time_axis(axis, domain, times)
    _error_curves(axis, system, {name: x - truth for name, x in estimates.items()}, field, along)
    return page.figure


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
        figure, [list(map(draw, axes, f, strict=True)) for f in zip(*images, strict=True)], 120
    )


def errors(domain: Domain, times: np.ndarray, error: np.ndarray) -> Figure:
    """For each field of `error[sample, frame, *grid, field]`: its RMS in time, and in space."""
    chart, space = Chart(domain), tuple(range(2, error.ndim - 1))
    known = np.isfinite(error) * domain.geometry.areas[..., None]
    squares = np.nan_to_num(error) ** 2
    with np.errstate(invalid="ignore"):
        series = np.sqrt((known * squares).sum((0, *space)) / known.sum((0, *space)))
        maps = np.sqrt(squares.sum((0, 1)) / np.isfinite(error).sum((0, 1)))
    width, height = chart.size(*ERROR_MAP)
    tall, map_left = max(height, SERIES[1]), 2 * LEFT + SERIES[0]
    page = Page(map_left + width + RIGHT, len(domain.fields) * (TOP + tall + RULER))
    period = " to ".join(dict.fromkeys(captions.date(domain, time) for time in times[[0, -1]]))
    for i, field in enumerate(domain.fields):
        quantity, top = captions.quantity(domain, field), TOP + i * (TOP + tall + RULER)
        label, image = quantity.label("RMS error"), quantity.factor * maps[..., i]
        left = page.panel(LEFT, top, SERIES[0], tall, quantity.name)
        along = captions.time_axis(left, domain, times)
        left.plot(along, quantity.factor * series[:, i], "-" if len(times) > 1 else "o")
        right = page.panel(map_left, top + (tall - height) / 2, width, height, period)
        scale = colours.of_sizes(image, chart.is_map)
        chart.frame(right)
        chart.fill(right, image, scale)
        if not chart.is_line:
            scale.bar(page.panel(map_left + width + GUTTER, top, BAR, tall), label, "vertical")
        for axis in (left, right) if chart.is_line else (left,):
            axis.set_ylabel(label, **LITERAL)
            _from_zero(axis)
            axis.grid(alpha=0.3)
    return page.figure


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
