"""What a run says of itself without the truth: each frame's diagnostics, and where it is lost."""

import logging
from typing import NamedTuple

import numpy as np
import xarray as xr

from preview_da.assimilation import tracking

log = logging.getLogger("preview_da")
LITTLE = 0.3  # The expected error, in deviations, from which a run says that it knows little.


class Diagnosis(NamedTuple):
    """`streaks` and `lost` are `[sample, frame]`, and begin with the start."""

    streaks: tracking.Streaks
    lost: np.ndarray

    @classmethod
    def of(
        cls, diagnostics: dict[str, np.ndarray], before: tracking.Streaks, start: int, frames: int
    ) -> Diagnosis:
        """From `diagnostics[name][sample, member, frame]`, of which there may be none."""
        off_track = arrived = pulls = np.zeros((len(before.frames), frames), bool)
        if diagnostics:
            off_track, pulls = diagnostics["off_track"].mean(1) > 0.5, diagnostics["pull"].mean(1)
            arrived = diagnostics["used"][:, 0] + diagnostics["rejected"][:, 0] > 0
        streaks = tracking.streaks(off_track, arrived, pulls, before)
        return cls(streaks, tracking.lost(streaks, start))


def add_columns(rest: xr.Dataset, diagnostics: dict[str, np.ndarray], lost: np.ndarray) -> None:
    """Adds each frame's counts, innovation and `lost` to the dataset `rest`."""
    counts = {name: diagnostics[name][:, 0] for name in ("used", "rejected")}
    innovation, start = diagnostics["innovation"].mean(1), [(0, 0), (1, 0)]
    columns = {name: np.pad(x, start) for name, x in counts.items()}
    columns |= {"innovation": np.pad(innovation, start, constant_values=np.nan), "lost": lost}
    for name, values in columns.items():
        shown = values[:, -rest.sizes["time"] :]
        rest[name] = (("sample", "time"), shown) if rest.encoding["samples"] else ("time", shown[0])
    rest.attrs |= {f"values_{name}": int(x.sum()) for name, x in counts.items()}
    if counts["used"].any():
        log.info("median innovation: %.3g deviations", np.nanmedian(innovation))


def expected_errors(std: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """`[sample, run, frame]`: the RMS of `std[sample, run, frame, *grid, field]` in deviations."""
    return np.sqrt(np.mean(np.square(std / deviation), tuple(range(3, std.ndim))))


def report_knowledge(rest: xr.Dataset, expected: np.ndarray) -> None:
    """Logs the run's median expected error, and stores it with `rest`."""
    rest.attrs["expected_error"] = median = float(np.median(expected))
    if median < LITTLE:
        log.info("median expected error: %.3g deviations", median)
    else:
        log.warning(
            "these reports leave much unknown: the expected error is %.2g deviations", median
        )
