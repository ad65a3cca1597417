"""Writing states to NetCDF a few frames at a time, labelled as the user's own files are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from preview_da import __version__
from preview_da.io.files import atomic_hdf5
from preview_da.io.states import FORMAT_VERSION, from_numbers
from preview_da.systems.base import Domain, System

DESCRIPTIONS = ("units", "long_name", "standard_name")
STAMP = {"preview_da": __version__, "format_version": FORMAT_VERSION}


def to_dataset(states: np.ndarray, domain: Domain, leading: tuple[str, ...] = ()) -> xr.Dataset:
    """Labels `states[*leading, time, *grid, field]`, with time from zero."""
    times = from_numbers(domain.interval * np.arange(states.shape[len(leading)]), domain.dates)
    dims = (*leading, "time", *domain.dims)
    fields = {field: (dims, states[..., i]) for i, field in enumerate(domain.fields)}
    return xr.Dataset(fields, {"time": times, **domain.coords}, STAMP)


def _descriptions(name: str, sources: Sequence[xr.Dataset]) -> dict[str, str]:
    found = [source[name].attrs for source in sources if name in source.variables]
    return {key: attrs[key] for attrs in found for key in DESCRIPTIONS if key in attrs}


@contextmanager
def state_file(
    path: Path,
    system: System,
    times: Any,
    sizes: dict[str, int],
    sources: Sequence[xr.Dataset] = (),
) -> Iterator[tuple[Callable[[np.ndarray], None], xr.Dataset]]:
    """Yields `append(states[sample, member, frame, *grid, field])`, and a dataset for the rest.

    `sizes` holds those of `member` and `sample` that the file has. Names, units, sample labels and
    the direction of each axis follow `sources`. The file appears only when the block succeeds.
    """
    domain, written = system.domain, 0
    names = {ours: x for source in sources for ours, x in source.encoding.get("names", {}).items()}
    descending = {dim for source in sources for dim in source.encoding.get("descending", ())}
    flipped = tuple(3 + axis for axis, dim in enumerate(domain.dims) if dim in descending)
    rest = xr.Dataset(coords={"time": from_numbers(np.asarray(times), domain.dates)}, attrs=STAMP)
    for dim, values in domain.coords.items():
        rest.coords[dim] = values[::-1] if dim in descending else values
    for dim in ("time", *domain.dims):
        rest[dim].attrs = _descriptions(dim, sources)
    for source in sources:
        if "sample" in sizes and source.sizes.get("sample") == sizes["sample"]:
            rest.coords.update({n: c for n, c in source.coords.items() if c.dims == ("sample",)})
    rest.encoding["samples"] = "sample" in sizes
    dims: dict[str, int] = {dim: sizes[dim] for dim in ("member", "sample") if dim in sizes}
    dims |= {"time": len(times)} | dict(zip(domain.dims, domain.shape, strict=True))

    def append(states: np.ndarray) -> None:
        nonlocal written
        if system.valid is not None:
            states = np.where(system.valid, states, np.nan)
        states, frames = np.flip(states, flipped).swapaxes(0, 1), states.shape[2]
        states = states.reshape(*list(dims.values())[: len(sizes)], *states.shape[2:])
        place = (slice(None),) * len(sizes) + (slice(written, written + frames),)
        for i, variable in enumerate(variables):
            variable[place] = states[..., i]
        written += frames
        if partial.failure:
            raise partial.failure

    with atomic_hdf5(path) as partial:
        with h5netcdf.File(partial, "w") as file:
            file.dimensions = {names.get(dim, dim): size for dim, size in dims.items()}
            variables = [
                file.create_variable(names.get(field, field), tuple(file.dimensions), "float32")
                for field in domain.fields
            ]
            for i, (field, variable) in enumerate(zip(domain.fields, variables, strict=True)):
                units = {"units": domain.units[i]} if domain.units and domain.units[i] else {}
                variable.attrs.update(units | _descriptions(field, sources))
            yield append, rest
        renamed = rest.rename(
            {a: b for a, b in names.items() if a in {*rest.variables, *rest.dims}}
        )
        renamed.to_netcdf(partial, "a", engine="h5netcdf")
