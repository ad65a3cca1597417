"""Observation files, gridded or of stations, as one stream for each sample."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import gridded, stations
from preview_da.io.states import TOLERANCE, from_numbers
from preview_da.observations.streams import Stream
from preview_da.systems.base import Domain, System

MAX_FRAMES = 100_000
MAX_SAMPLES = 10_001


@dataclass(frozen=True)
class Reports:
    """What a file holds, under the system's names. Station tables have the dimension `report`."""

    data: xr.Dataset
    path: Path

    @property
    def tabular(self) -> bool:
        return "report" in self.data.dims

    @property
    def times(self) -> np.ndarray:
        return self.data.time.values

    @property
    def samples(self) -> int:
        if self.tabular:
            return int(self.data.trajectory.max()) + 1 if "trajectory" in self.data else 1
        return self.data.sizes.get("sample", 1)

    def where(self, kept: np.ndarray) -> "Reports":
        """With the entries of `times` at which `kept` is true."""
        data = self.data.isel({"report" if self.tabular else "time": np.flatnonzero(kept)})
        data.encoding = self.data.encoding
        return Reports(data, self.path)

    def after(self, earlier: xr.Dataset, domain: Domain) -> "Reports":
        """Together with the reports of an earlier run."""
        if not earlier.time.size:
            return self
        if self.tabular != ("report" in earlier.dims):
            raise InputError(f"{self.path}: one run of cycles takes tables or NetCDF, not both")
        data = (stations if self.tabular else gridded).merge(earlier, self.data, domain, self.path)
        data.encoding = self.data.encoding
        return Reports(data, self.path)

    def frames(self, origin: float, domain: Domain) -> np.ndarray:
        """The frame of each of `times`, where frame 0 is at the time `origin`."""
        exact = (self.times - origin) / domain.interval
        frames = np.rint(exact)
        # Times saved in single precision drift off the grid as they grow.
        slack = 0 if domain.dates else np.spacing(np.float32(abs(self.times))) / domain.interval
        if (off := abs(exact - frames) > TOLERANCE + np.minimum(slack, 0.2)).any():
            time, start = from_numbers(np.array([self.times[off][0], origin]), domain.dates)
            raise InputError(
                f"{self.path}: the arrival at time {time} is off the frame grid, which passes "
                f"through {start} in steps of {domain.interval:g}{' s' * domain.dates}"
            )
        return frames.astype(int)

    def streams(self, system: System, origin: float, start: int, frames: int) -> list[Stream]:
        """For the `frames` frames after frame `start`."""
        if frames > MAX_FRAMES:
            raise InputError(
                f"{self.path}: the run needs {frames} frames, and the limit is {MAX_FRAMES}"
            )
        rows = self.frames(origin, system.domain) - start - 1
        reader = stations if self.tabular else gridded
        return reader.streams(self.data, rows, frames, system, self.path)


def open_reports(path: Path, domain: Domain) -> Reports:
    """A station table if the name ends in .csv, .tsv or .txt, and otherwise NetCDF or Zarr."""
    reader = stations if path.suffix.lower() in (".csv", ".tsv", ".txt") else gridded
    reports = Reports(reader.read(path, domain), path)
    if reports.samples > MAX_SAMPLES:
        raise InputError(f"{path} has {reports.samples} samples, and the limit is {MAX_SAMPLES}")
    return reports
