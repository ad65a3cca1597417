"""The names under which files hold times, samples, positions and fields."""

import re
from collections.abc import Iterable, Sequence

from preview_da.errors import InputError
from preview_da.systems.base import Domain

TIME = ("time", "t", "date", "valid_time", "datetime")
TRAJECTORY = ("sample", "trajectory", "run", "batch", "image")
MEMBER = ("member", "realization", "number")
LONGITUDE = ("lon", "longitude", "long", "lng")
LATITUDE = ("lat", "latitude")
X = ("x", "lon", "longitude", "rlon", "easting")
Y = ("y", "lat", "latitude", "rlat", "northing")
LEVEL = ("level", "lev", "plev", "pressure_level", "isobaricinhpa", "depth")
ANY_LEVEL = ("level", "lev", "levels")
PRESSURE = ("pressure", "plev", "pressure_level", "isobaricinhpa", "air_pressure", "pres", "p")
HEIGHT = ("height", "altitude", "alt", "geopotential_height", "hght", "z")
DEPTH = ("depth",)
ERROR = (
    *("std", "noise_std", "error", "err", "sigma", "sd", "stdev", "stddev", "std_dev", "noise"),
    *("standard_deviation", "standard_error", "std_error", "std_err", "stderr", "error_std"),
    *("uncertainty", "unc", "obs_error", "obs_err", "obs_std", "observation_error", "rmse"),
    *("measurement_error", "accuracy"),
)
VARIANCE = ("variance", "error_variance", "error_var", "obs_variance", "noise_variance")
FLAG = (
    *("qc", "flag", "flags", "quality", "qc_flag", "quality_flag", "qflag", "q_flag", "qa"),
    *("quality_code", "quality_control", "qc_status", "status_flag"),
)


def plain(name: object) -> str:
    """One spelling for `Sea-level pressure` and `sea_level_pressure`."""
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")


def find(present: Iterable, wanted: Sequence[str], source: str) -> str | None:
    """The first of `wanted` that is `present`: as it is, or else in any letter case."""
    present = [str(name) for name in present]
    for name in wanted:
        if name in present:
            return name
        matches = {each for each in present if plain(name) and plain(each) == plain(name)}
        if len(matches) > 1:
            raise InputError(f"{source}: {name!r} could be any of {sorted(matches)}")
        if matches:
            return matches.pop()
    return None


def axis_names(domain: Domain, dim: str) -> tuple[str, ...]:
    """What a file may call the axis `dim`, the likeliest first."""
    geographic = {domain.longitude: LONGITUDE, domain.latitude: LATITUDE}.get(dim, ())
    letter = "xyz"[domain.dims.index(dim)]
    return (dim, *geographic, *[letter] * (letter not in (*domain.dims, *domain.variables)))


def descriptions(domain: Domain, variable: str) -> tuple[str, ...]:
    """The variable's standard name and long name, unless another shares them."""
    rest = (each for each in domain.variables if each != variable)
    others = {text for each in rest for text in domain.attrs(each).values()}
    found = (domain.attrs(variable).get(key) for key in ("standard_name", "long_name"))
    return tuple(text for text in found if text and text not in others)


def reportable(domain: Domain) -> list[str]:
    """What a report may be of: each field, and then each variable that has levels."""
    return [*domain.fields, *domain.verticals]


def spellings(domain: Domain, name: str) -> tuple[str, ...]:
    """What a table may call one of the `reportable` names, the likeliest first."""
    return (name, *descriptions(domain, name)) if name in domain.variables else (name,)


def field_named(domain: Domain, name: str) -> str | None:
    """The one of the `reportable` names that `name` stands for, if just one."""
    known = reportable(domain)
    if name in known:
        return name
    matches = [x for x in known if plain(name) and plain(name) in map(plain, spellings(domain, x))]
    return matches[0] if len(matches) == 1 else None


def attached(owner: str, kinds: Sequence[str]) -> list[str]:
    """Names such as `u_std` and `std_u`."""
    return [name for kind in kinds for name in (f"{owner}_{kind}", f"{kind}_{owner}")]
