"""What a reader may be given: paths, patterns, objects in memory, or a list of them."""

import glob
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd
import xarray as xr

from preview_da.errors import InputError

type Item = Path | xr.Dataset | pd.DataFrame
type Single = str | PathLike | xr.Dataset | xr.DataArray | pd.DataFrame
type Source = Single | Sequence[Single]
NAMED = 3  # A message names at most this many files.


def _paths(given: str | PathLike) -> list[Path]:
    if "://" in str(given):
        raise InputError(f"{given} is not a local file: download it first")
    path = Path(given).expanduser()
    try:
        if path.exists():
            return [path]
        matches = sorted(glob.glob(str(path)))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if not matches:
        raise InputError(f"{path}: no such file")
    return [Path(match) for match in matches]


def items_of(source: Source) -> list[Item]:
    """Each file or object of `source`, with patterns expanded and a repeated file taken once."""
    if isinstance(source, str | PathLike):
        return list(_paths(source))
    if isinstance(source, xr.DataArray):
        if source.name is None:
            raise InputError("a DataArray needs the name of its field")
        return [source.to_dataset()]
    if isinstance(source, xr.Dataset | pd.DataFrame):
        return [source]
    if not isinstance(source, list | tuple):
        kind = type(source).__name__
        raise InputError(f"input must be a path, a Dataset or a DataFrame, not of type {kind}")
    if not source:
        raise InputError("the list of inputs is empty")
    items = [item for each in source for item in items_of(each)]
    return list({x.resolve() if isinstance(x, Path) else id(x): x for x in items}.values())


def paths_of(items: Sequence[Item]) -> tuple[Path, ...]:
    """The files among `items`."""
    return tuple(item for item in items if isinstance(item, Path))


def name_of(items: Sequence[Item], in_memory: str) -> str:
    """What messages call `items`. Those that are not files are called `in_memory`."""
    names = list(dict.fromkeys(str(x) if isinstance(x, Path) else in_memory for x in items))
    if len(names) > NAMED:
        return f"{names[0]} and {len(names) - 1} more"
    return ", ".join(names)
