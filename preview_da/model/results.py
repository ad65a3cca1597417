"""Labelled results, in memory or in a file, and what they record of their making."""

import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from preview_da import __version__
from preview_da.assimilation.runner import Result
from preview_da.errors import InputError
from preview_da.io.files import output_path
from preview_da.io.formats import HDF5
from preview_da.io.writing import state_file
from preview_da.model.sources import mark
from preview_da.model.stages import Stages
from preview_da.parallel import wait_for_all
from preview_da.settings.running import Run

REPORT_VERSION = 1
Destination = str | os.PathLike | None


def forecaster_name(stages: Stages) -> str:
    """In words."""
    if stages.step is not None:
        return "the user's own"
    if stages.is_empirical:
        return "empirical (a linear start, corrected by a network)"
    names = {"solver": "hybrid (uses the equations)", "exact": "the simulator itself"}
    return names.get(stages.settings.forecaster.architecture.core, "learned from data alone")


def report_header(stages: Stages, run: Run, **more: Any) -> dict[str, Any]:
    """What every JSON report begins with. `more` holds further settings."""
    config = stages.identity | stages.settings.to_dict() | run.to_dict() | more
    made = {"version": __version__, "method": run.method, "forecaster": forecaster_name(stages)}
    return {"format_version": REPORT_VERSION, "config": config, "weights": stages.used} | made


def provenance(stages: Stages, run: Run, **more: Any) -> dict[str, Any]:
    """The attributes that every Dataset carries."""
    header = report_header(stages, run, **more)
    del header["format_version"]
    return header | {
        name: json.dumps(header[name], sort_keys=True) for name in ("config", "weights")
    }


def protected(stages: Stages) -> list[Path]:
    """What no output may overwrite: the training data and the weights."""
    held = [file.path.parent for file in stages.own.held if file.path.parent.is_file()]
    return [*stages.source.paths, *held, *filter(None, [stages.own.folder])]


def appender(
    append: Callable[..., None], first: np.ndarray | None, std: np.ndarray | None = None
) -> Callable[[Result], None]:
    """Writes the frame `first[sample, member]`, if any, and then each chunk that it is given.

    A run of one member also writes `FIELD_std`, if its method knows that. `std` is the first
    frame's, which is otherwise exact.
    """
    waiting = [] if first is None else [first[:, :, None]]

    def write(chunk: Result) -> None:
        has_std = "std" in chunk.diagnostics and chunk.states.shape[1] == 1
        while waiting:
            append(frame := waiting.pop())
            if has_std:
                append(np.zeros_like(frame) if std is None else std[:, :, None], "_std")
        append(chunk.states)
        if has_std:
            append(chunk.diagnostics["std"], "_std")

    return write


class Output:
    """States on their way to the file `path`, or to memory. The file may be none of `inputs`."""

    def __init__(self, stages: Stages, path: Destination, inputs: Iterable[Path] = ()) -> None:
        self.stages = stages
        self.path = None if path is None else output_path(path, [*inputs, *protected(stages)])
        if self.path and mark(self.path) in stages.source.marks and self.path.exists():
            raise InputError(f"the output {path} would overwrite the data that trained the model")

    def open(
        self, times: Any, samples: int, members: int, labels: Sequence = ()
    ) -> AbstractContextManager:
        """`state_file`, with a member axis for several and a sample axis if an input has one."""
        sizes = {"member": members} if members > 1 else {}
        if samples > 1 or any(each.has_samples for each in labels):
            sizes["sample"] = samples
        self.target: Any = self.path or io.BytesIO()
        return state_file(self.target, self.stages.system, times, sizes, labels)

    def write(
        self,
        run: Run,
        first: np.ndarray,
        chunks: Iterator[Result],
        times: Any,
        labels: Sequence = (),
    ) -> None:
        """The frame `first[sample, member]`, then each chunk as it is made."""
        with self.open(times, len(first), first.shape[1], labels) as (append, rest):
            write, seconds = appender(append, first), 0.0
            for chunk in chunks:
                write(chunk)
                seconds += chunk.sampling_seconds
            rest.attrs |= provenance(self.stages, run) | {"sampling_seconds": seconds}

    def dataset(self) -> xr.Dataset:
        """What was written. A file's values are read when they are used."""
        if self.path is None:
            return xr.load_dataset(self.target, engine="h5netcdf")
        wait_for_all()
        return xr.open_dataset(self.path, **HDF5)


def for_each_member(first: np.ndarray, members: int) -> np.ndarray:
    """`first[sample]` as `[sample, member]`."""
    return np.repeat(first[:, None], members, 1)
