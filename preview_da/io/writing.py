"""Writing states to CF NetCDF a few frames at a time, labelled as the user's own files are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from io import BytesIO
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from preview_da import __version__
from preview_da.io.files import atomic_hdf5
from preview_da.io.formats import FORMAT_VERSION
from preview_da.io.labels import Labels, combined
from preview_da.io.levels import LEVEL
from preview_da.systems.base import Domain, System

STAMP = {"preview_da": __version__, "format_version": FORMAT_VERSION}
CONVENTIONS = {"Conventions": "CF-1.11"}
LONGITUDE = {"standard_name": "longitude", "units": "degrees_east", "axis": "X"}
LATITUDE = {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"}


def to_dataset(states: np.ndarray, domain: Domain, leading: tuple[str, ...] = ()) -> xr.Dataset:
    """Labels `states[*leading, time, *grid, field]`, with time from zero."""
    times = domain.clock.times(domain.interval * np.arange(states.shape[len(leading)]))
    dims = (*leading, "time", *domain.dims)
    fields = {field: (dims, states[..., i]) for i, field in enumerate(domain.fields)}
    return xr.Dataset(fields, {"time": times, **domain.coords}, STAMP)


def _attributes(name: str, labels: Labels, domain: Domain) -> dict[str, str]:
    """What the inputs say of a field or a coordinate, and what CF asks for beyond that."""
    usual = {domain.longitude: LONGITUDE, domain.latitude: LATITUDE}.get(name, {})
    attrs = usual | dict(labels.attributes[name])
    if name == "time" and domain.dates:
        attrs = {"axis": "T"} | attrs | {"standard_name": "time"}
        attrs.pop("units", None)
    if "cell_methods" in attrs:
        attrs["cell_methods"] = attrs["cell_methods"].replace(
            "time", labels.names.get("time", "time")
        )
    described = "standard_name" in attrs or "long_name" in attrs
    variable = domain.variable_of(name)
    return attrs if described else attrs | {"long_name": labels.names.get(variable, variable)}


def _coordinates(times: np.ndarray, labels: Labels, domain: Domain) -> xr.Dataset:
    lines = {"time": domain.clock.times(times), **labels.coords}
    coords: dict[str, tuple] = {
        dim: (dim, lines[dim], _attributes(dim, labels, domain)) for dim in ("time", *domain.dims)
    }
    for dim, _, levels, _ in domain.levels:
        coords[dim] = dim, np.array(levels), domain.attrs(dim)
    coords |= {name: ("sample", values) for name, values in labels.sample_coords.items()}
    coords |= {} if labels.samples is None else {"sample": ("sample", labels.samples.to_numpy())}
    return xr.Dataset(coords=coords, attrs=STAMP | CONVENTIONS)


def _projection(labels: Labels, domain: Domain) -> dict[str, xr.Variable]:
    """A projected grid's longitudes and latitudes, and its grid mapping."""
    cells = {dim: domain.cells(dim, labels.coords[dim]) for dim in domain.dims}
    dims, found = [dim for dim in labels.dims if dim in cells], {}
    for (name, degrees), usual in zip(domain.mesh, (LONGITUDE, LATITUDE), strict=False):
        attrs = {key: usual[key] for key in ("standard_name", "units")}
        variable = xr.Variable(domain.dims, np.array(degrees), attrs, {"_FillValue": None})
        found[name] = variable.isel(cells).transpose(*dims)
    if domain.grid_mapping:
        name, described = domain.grid_mapping
        found[name] = xr.Variable((), np.int32(0), dict(described))
    return found


def _placing(domain: Domain) -> dict[str, str]:
    """The attributes by which a field names the variables of `_projection`."""
    attrs = {"coordinates": " ".join(name for name, _ in domain.mesh)} if domain.mesh else {}
    return attrs | ({"grid_mapping": domain.grid_mapping[0]} if domain.grid_mapping else {})


def _order(labels: Labels, present: list[str]) -> list[str]:
    """The file's dimensions: members, those that the input lacks, and then the input's."""
    theirs = [dim for dim in labels.dims if dim in present and dim != "member"]
    if "time" not in theirs:
        theirs.insert(theirs[0] == "sample", "time")
    if LEVEL in present and LEVEL not in theirs:
        theirs.insert(theirs.index("time") + 1, LEVEL)
    return [dim for dim in present if dim not in theirs] + theirs


def _dimensions(variable: str, order: list[str], domain: Domain) -> list[str]:
    """Those of `order` that `variable` has, with its own name for its levels."""
    if vertical := domain.verticals.get(variable):
        return [vertical.dim if dim == LEVEL else dim for dim in order]
    return [dim for dim in order if dim != LEVEL or not domain.levels]


def _finish(file: Any, rest: xr.Dataset, names: dict[str, str]) -> None:
    """Adds the coordinates, the attributes and whatever else `rest` has been given."""
    rest = rest.rename({a: b for a, b in names.items() if a in {*rest.variables, *rest.dims}})
    encoding = {name: {"_FillValue": None} for name in rest.coords}
    rest.to_netcdf(file, "a", engine="h5netcdf", encoding=encoding)


@contextmanager
def state_file(
    target: Path | BytesIO,
    system: System,
    times: Any,
    sizes: dict[str, int],
    labels: Sequence[Labels] = (),
) -> Iterator[tuple[Callable[..., None], xr.Dataset]]:
    """Yields `append(states[sample, member, frame, *grid, field])`, and a dataset for the rest.

    `times` are the clock's numbers, and `sizes` holds those of `member` and `sample` that the file
    has. Its layout follows the first of `labels` that says something, and then the record. A path
    appears only when the block succeeds.

    `append(std[sample, 1, frame, *grid, field], "_std")` fills `FIELD_std` in the same way.
    """
    domain, like = system.domain, combined(labels, system.domain, sizes.get("sample"))
    names = {ours: theirs for ours, theirs in like.names.items() if theirs != "member"}
    ours: dict[str, int] = {dim: sizes[dim] for dim in ("member", "sample") if dim in sizes}
    ours |= {"time": len(times)} | {dim: len(like.coords[dim]) for dim in domain.dims}
    order = _order(like, [*ours, *[LEVEL] * bool(domain.levels)])
    ours |= {dim: len(levels) for dim, _, levels, _ in domain.levels}
    variables = {x: _dimensions(x, order, domain) for x in map(domain.variable_of, like.fields)}
    cells = {dim: domain.cells(dim, like.coords[dim]) for dim in domain.dims}
    cells = {dim: index for dim, index in cells.items() if (np.diff(index) != 1).any()}
    rest = _coordinates(np.asarray(times), like, domain)
    rest.encoding["samples"] = "sample" in sizes
    written: dict[str, int] = {}

    def create(suffix: str) -> None:
        for variable, dims in variables.items():
            name = names.get(variable, variable)
            attrs = _attributes(domain.variables[variable][0], like, domain)
            if suffix:
                file[name].attrs["ancillary_variables"] = name + suffix
                attrs = {key: attrs[key] for key in attrs.keys() & {"units"}}
                attrs["long_name"] = f"expected error of {name}"
            theirs = tuple(names.get(dim, dim) for dim in dims)
            new = file.create_variable(name + suffix, theirs, "f4", fillvalue=np.nan)
            new.attrs.update(attrs | _placing(domain))
        written[suffix] = 0

    def append(states: np.ndarray, suffix: str = "") -> None:
        if suffix not in written:
            create(suffix)
        frames = slice(written[suffix], written[suffix] + states.shape[2])
        block = xr.Variable(
            ("sample", "member", "time", *domain.dims, "field"),
            system.masked(np.asarray(states), np.nan),
        )
        block = block.squeeze([dim for dim in ("sample", "member") if dim not in sizes])
        block = block.isel(cells)
        for variable, dims in variables.items():
            index = [domain.fields.index(field) for field in domain.variables[variable]]
            vertical = domain.verticals.get(variable)
            values = block.isel(field=index if vertical else index[0])
            values = values.transpose(*(dim if dim in block.dims else "field" for dim in dims))
            place = tuple(frames if dim == "time" else slice(None) for dim in dims)
            file[names.get(variable, variable) + suffix][place] = values.values
        written[suffix] = frames.stop
        if failure := getattr(stream, "failure", None):
            raise failure

    with nullcontext(target) if isinstance(target, BytesIO) else atomic_hdf5(target) as stream:
        with h5netcdf.File(stream, "w") as file:
            used = [dim for dims in variables.values() for dim in dims]
            file.dimensions = {names.get(dim, dim): ours[dim] for dim in used}
            create("")
            yield append, rest
        _finish(stream, rest.assign(_projection(like, domain)), names)
        stream.seek(0)
