"""Variables that are computed from others only when, and only where, they are read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from preview_da.errors import InputError

Selection = dict[Any, np.ndarray]


class _Array(xr.backends.BackendArray):
    """`read` takes the ascending indices along each dimension, and returns their outer product."""

    def __init__(self, sizes: Mapping, dtype: Any, read: Callable[[Selection], Any]) -> None:
        self.sizes, self.read = dict(sizes), read
        self.shape, self.dtype = tuple(sizes.values()), np.dtype(dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._outer)

    def _outer(self, key: tuple) -> np.ndarray:
        picked = [np.arange(size)[each] for size, each in zip(self.shape, key, strict=True)]
        shape = [each.size for each in picked if each.ndim]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        selection = dict(zip(self.sizes, map(np.atleast_1d, picked), strict=True))
        return np.asarray(self.read(selection), self.dtype).reshape(shape)


def _variable(
    sizes: Mapping, dtype: Any, read: Callable[[Selection], Any], attrs: Mapping
) -> xr.Variable:
    return xr.Variable(tuple(sizes), indexing.LazilyIndexedArray(_Array(sizes, dtype, read)), attrs)


def _read(variable: xr.Variable, selection: Selection) -> np.ndarray:
    """The selected values, repeated along the dimensions that `variable` lacks."""
    runs = {
        dim: slice(index[0], index[-1] + 1) if (np.diff(index) == 1).all() else index
        for dim, index in selection.items()
        if dim in variable.dims
    }
    part = variable.isel(runs).compute()
    return part.set_dims({dim: len(index) for dim, index in selection.items()}).values


def mapped(
    variable: xr.Variable, f: Callable[[np.ndarray], np.ndarray], name: str = "the data"
) -> xr.Variable:
    """`f` of each value, as floats. A file that fails to give its values is called `name`."""

    def read(selection: Selection) -> np.ndarray:
        try:
            values = _read(variable, selection)
        except (OSError, RuntimeError, EOFError) as error:
            raise InputError(f"{name} is damaged: {error}") from error
        return f(values)

    return _variable(variable.sizes, np.result_type(variable.dtype, "f4"), read, variable.attrs)


def broadcast(variable: xr.Variable, sizes: Mapping) -> xr.Variable:
    """`variable`, repeated along those of `sizes` that it lacks."""
    return _variable(sizes, variable.dtype, lambda key: _read(variable, key), variable.attrs)


def concatenated(variables: Sequence[xr.Variable], dim: str) -> xr.Variable:
    """One after another along `dim`, on which a variable that lacks it has one place."""
    edges = np.cumsum([0, *(variable.sizes.get(dim, 1) for variable in variables)])
    sizes = dict(variables[0].sizes) if dim in variables[0].dims else {dim: 1, **variables[0].sizes}
    sizes[dim] = int(edges[-1])

    def read(selection: Selection) -> np.ndarray:
        index = selection[dim]
        owners = np.searchsorted(edges, index, "right") - 1
        parts = [
            _read(variables[i], selection | {dim: index[owners == i] - edges[i]})
            for i in np.unique(owners).tolist()
        ]
        return np.concatenate(parts, list(sizes).index(dim))

    dtype = np.result_type(*{variable.dtype for variable in variables})
    return _variable(sizes, dtype, read, variables[0].attrs)
