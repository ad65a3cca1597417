"""One frame of an analysis, as maps. Like `plots`, it needs no display and sets no global state."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from preview_da.figures import captions, colours
from preview_da.figures.captions import LITERAL, Quantity
from preview_da.figures.chart import INK, Chart
from preview_da.figures.page import BAR, Page
from preview_da.systems.base import Domain, System

ROWS = 4
MARKERS = {"used": "o", "withheld": "D", "outlier": "X"}
OUTLIER = {"color": "magenta", "linewidths": 0.6, "zorder": 5}
OUTLIER_GAIN = 6  # In a crowd, outliers have this many times the area of other stations.
CONTOURED_UNITS = ("hPa", "mbar", "mb", "gpm", "dam", "m² s⁻²")
CONTOURED_NAMES = ("pressure", "geopotential", "height", "streamfunction")
# In inches.
PANELS = {1: (7.5, 5.0), 2: (5.6, 4.2), 3: (4.6, 3.6), 4: (3.9, 3.2)}  # At most, by their number.
MARGIN, GUTTER, HEADER, TITLE, RULER, CAPTION, LEGEND = 0.85, 0.45, 0.5, 0.35, 0.5, 0.55, 0.35
MAP_RULER = 0.35  # Degrees need no axis label.
LEAST_WIDTH = 3.4  # Of a column, for its captions.
LINE = (9.0, 2.8)


class _Field(NamedTuple):
    """One row's images and stations, in the unit that is shown."""

    quantity: Quantity
    x: np.ndarray
    spread: np.ndarray | None
    truth: np.ndarray | None
    first_guess: np.ndarray | None
    stations: dict[str, np.ndarray]  # For each status, `[station, (*dims, value)]`.


def _chosen(domain: Domain, stations: pd.DataFrame | None) -> list[str]:
    """One level of each variable, the most observed or else the middle one. Observed ones lead."""
    counts = {} if stations is None else stations["variable"].value_counts().to_dict()
    fields = [
        max((levels[len(levels) // 2], *levels), key=lambda name: counts.get(name, 0))
        for levels in domain.variables.values()
    ]
    return sorted(fields, key=lambda name: not counts.get(name))[:ROWS]


def _stations(
    chart: Chart, table: pd.DataFrame | None, field: str, factor: float
) -> dict[str, np.ndarray]:
    if table is None or table.empty:
        return {}
    table = table[table["variable"] == field]
    points = chart.placed(table[list(chart.domain.dims)].to_numpy(float))
    rows = np.column_stack([points, factor * table["value"].to_numpy(float)])
    known, status = np.isfinite(rows).all(1), table["status"].to_numpy()
    groups = {name: rows[known & (status == name)] for name in MARKERS}
    return {name: group for name, group in groups.items() if len(group)}


def _has_contours(domain: Domain, field: str) -> bool:
    """Pressures and heights are read by their contours."""
    name = domain.attrs(field).get("standard_name", "")
    is_named = any(word in name for word in CONTOURED_NAMES)
    return is_named or captions.quantity(domain, field).unit in CONTOURED_UNITS


def _rms(chart: Chart, error: np.ndarray, quantity: Quantity) -> str:
    weights = np.isfinite(error) * chart.domain.geometry.areas
    if not weights.any():
        return ""
    rms = np.sqrt(np.average(np.nan_to_num(error) ** 2, weights=weights))
    return f", RMS {float(f'{rms:.3g}'):g} {quantity.unit}".rstrip()


def _mark(chart: Chart, axis: Any, field: _Field, scale: colours.Scale | None) -> None:
    """The stations: on a map in the colours of `scale`, and on a line at their values."""
    crowd = sum(map(len, field.stations.values()))
    for status, rows in field.stations.items():
        style = {"c": rows[:, -1], **scale.style} if scale else {"color": "white"}
        is_outlier = status == "outlier"
        style, among = (OUTLIER, crowd // OUTLIER_GAIN) if is_outlier else (style, crowd)
        points = rows if chart.is_line else rows[:, :-1]
        chart.dots(axis, points, among, marker=MARKERS[status], gid=status, **style)


def _maps(chart: Chart, field: _Field, name: str, panels: list[tuple[Any, Any]]) -> None:
    """Fills a row's `panels`, each a map and its colour bar."""
    quantity, remaining = field.quantity, iter(panels)

    def show(title: str, label: str, image: np.ndarray, scale: colours.Scale) -> Any:
        axis, bar = next(remaining)
        axis.title.set_text(title)
        chart.frame(axis, left=axis is panels[0][0])
        chart.fill(axis, image, scale)
        scale.bar(bar, quantity.label(label))
        return axis

    scale = colours.of_states(field.x, chart.is_map)
    axis = show("Analysis", quantity.name, field.x, scale)
    if chart.is_map and _has_contours(chart.domain, name):
        chart.contours(axis, field.x, scale.levels)
    _mark(chart, axis, field, scale)
    if field.first_guess is not None:
        step = field.x - field.first_guess
        show("Increment", "Analysis − first guess", step, colours.of_errors(step, chart.is_map))
    if field.spread is not None:
        title = "Expected error" + _rms(chart, field.spread, quantity)
        scale = colours.of_sizes(field.spread, chart.is_map)
        axis = show(title, "Standard deviation", field.spread, scale)
        if "used" in field.stations:
            used = field.stations["used"][:, :-1]
            chart.dots(axis, used, marker=".", color=INK, linewidths=0)
    if field.truth is not None:
        error = field.x - field.truth
        title = "Error" + _rms(chart, error, quantity)
        show(title, "Analysis − truth", error, colours.of_errors(error, chart.is_map))


def _lines(chart: Chart, field: _Field, axis: Any) -> None:
    """A field on a 1-D domain, within the band of its expected error."""
    (cells,) = chart.domain.coords.values()
    chart.frame(axis)
    axis.plot(cells, field.x, "C0", linewidth=2, label="analysis")
    if field.spread is not None:
        band = field.x - field.spread, field.x + field.spread
        axis.fill_between(cells, *band, color="C0", alpha=0.25, lw=0, label="± expected error")
    if field.first_guess is not None:
        axis.plot(cells, field.first_guess, "C1--", linewidth=1, label="first guess")
    if field.truth is not None:
        axis.plot(cells, field.truth, color=INK, linewidth=1, label="truth")
        axis.title.set_text("Error" + _rms(chart, field.x - field.truth, field.quantity))
    _mark(chart, axis, field, None)
    axis.set_ylabel(field.quantity.label(), **LITERAL)
    axis.grid(alpha=0.3)


def _legend(figure: Figure, fields: list[_Field]) -> None:
    handles = figure.axes[0].get_legend_handles_labels()[0]
    for status, marker in MARKERS.items():
        if count := sum(len(field.stations.get(status, ())) for field in fields):
            face = OUTLIER["color"] if status == "outlier" else "white"
            style: dict[str, Any] = {"marker": marker, "mfc": face, "mec": INK, "mew": 0.7}
            handles.append(Line2D([], [], ls="", label=f"{status} ({count:,})", **style))
    if handles:
        figure.legend(handles=handles, loc="lower center", ncols=len(handles), frameon=False)


def analysis(
    system: System,
    time: float,
    x: np.ndarray,
    *,
    spread: np.ndarray | None = None,
    truth: np.ndarray | None = None,
    stations: pd.DataFrame | None = None,
    first_guess: np.ndarray | None = None,
) -> Figure:
    """A row for each of at most four fields: the analysis, and what else the arguments allow.

    That is its increment over `first_guess`, its expected error `spread`, and its error against
    `truth`. Arrays are `[*grid, field]` in the record's units, and `time` is in the clock's
    numbers. `stations` has a column for each of the domain's `dims`, and `variable` (a field),
    `value` and `status` ("used", "withheld" or "outlier").
    """
    domain, chart, extras = system.domain, Chart(system.domain), (spread, truth, first_guess)

    def field(name: str) -> _Field:
        quantity, i = captions.quantity(domain, name), domain.fields.index(name)

        def image(state: np.ndarray | None) -> Any:
            if state is None:
                return None
            return quantity.factor * system.masked(np.asarray(state, float), np.nan)[..., i]

        reports = _stations(chart, stations, name, quantity.factor)
        return _Field(quantity, image(x), image(spread), image(truth), image(first_guess), reports)

    fields = {name: field(name) for name in _chosen(domain, stations)}
    columns = 1 if chart.is_line else 1 + sum(each is not None for each in extras)
    width, height = LINE if chart.is_line else chart.size(*PANELS[max(columns, len(fields))])
    column = max(width, LEAST_WIDTH)
    row = TITLE + height + RULER + (0 if chart.is_line else BAR + CAPTION)
    page = Page(MARGIN + columns * (column + GUTTER), HEADER + len(fields) * row + LEGEND)
    for i, (name, each) in enumerate(fields.items()):
        top, lefts = HEADER + i * row + TITLE, MARGIN + (column + GUTTER) * np.arange(columns)
        axes = [page.panel(left + (column - width) / 2, top, width, height) for left in lefts]
        if chart.is_line:
            _lines(chart, each, axes[0])
        else:
            below = top + height + (MAP_RULER if chart.is_map else RULER)
            bars = [page.panel(left, below, column, BAR) for left in lefts]
            _maps(chart, each, name, list(zip(axes, bars, strict=True)))
    names = [each.quantity.name for each in fields.values()]
    title = f"{names[0] if len(names) == 1 else 'Analysis'}, {captions.date(domain, time)}"
    page.figure.suptitle(title, y=1 - HEADER / 2 / page.height, va="center", size=14, **LITERAL)
    _legend(page.figure, list(fields.values()))
    return page.figure
