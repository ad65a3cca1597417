"""The errors and quality flags that a NetCDF variable of reports comes with."""

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import cf, flags, lazy, missing, names, units
from preview_da.systems.base import Domain


def _error_variable(data: xr.Dataset, name: str, domain: Domain, source: str) -> str | None:
    others = [each for each in data if each not in domain.variables]
    if found := names.find(others, names.attached(name, names.ERROR + names.VARIANCE), source):
        return found
    for each in set(cf.ancillaries(data[name])) & set(others):
        standard = str(data[each].attrs.get("standard_name", ""))
        if standard.endswith("standard_error") or set(names.plain(each).split("_")) & set(
            names.ERROR
        ):
            return each
    return names.find(others, names.ERROR + names.VARIANCE, source)


def errors_of(data: xr.Dataset, name: str, field: str, domain: Domain, source: str) -> xr.Variable:
    """The error of the variable `name` in the unit of `field`, and NaN where none is stated."""
    unit, squared = data[name].attrs.get("units"), False
    if holder := _error_variable(data, name, domain, source):
        variable, squared = (
            data.variables[holder],
            "var" in holder.lower().removeprefix(name.lower()),
        )
        if own := variable.attrs.get("units"):
            unit = units.square_root(str(own)) if squared else own
        if variable.dtype.kind not in "fiu" or not set(variable.dims) <= set(data[name].dims):
            raise InputError(f"{source}: {holder} must hold numbers, along dimensions of {name}")
    else:
        key = names.find(data[name].attrs, ("noise_std", *names.ERROR), source)
        try:
            variable = xr.Variable((), float(np.asarray(data[name].attrs.get(key, np.nan)).item()))
        except (TypeError, ValueError) as error:
            if key == "noise_std":
                raise InputError(
                    f"{source}: {name} needs a number in its attribute {key}"
                ) from error
            variable = xr.Variable((), np.nan)
    ours = domain.attrs(field).get("units") or data[name].attrs.get("units")
    scale = units.conversion(unit, ours, f"{source}: the error of {name}").scale

    def converted(std: np.ndarray) -> np.ndarray:
        std = np.where(missing.is_code_for_error(std), np.nan, std)
        if ((std < 0) | np.isinf(std)).any():
            raise InputError(f"{source}: the error of {name} must be finite and not negative")
        return scale * (np.sqrt(std) if squared else std)

    found = lazy.mapped(variable, converted, source)
    found.attrs = {}
    return found if found.ndim else found.compute()


def flags_of(data: xr.Dataset, name: str, source: str) -> xr.Variable:
    """Where the file marks values of the variable `name` as bad."""
    listed = [each for each in cf.ancillaries(data[name]) if each in data]
    usual = set(map(names.plain, [*names.attached(name, names.FLAG), *names.FLAG]))
    holders = [each for each in listed if flags.is_flag(data[each])]
    holders += [str(each) for each in data if names.plain(each) in usual]
    bad = xr.Variable((), False)
    for holder in dict.fromkeys(holders):
        if set(data[holder].dims) <= set(data[name].dims):
            bad = bad | xr.Variable(data[holder].dims, flags.flagged(data[holder], source))
    return bad
