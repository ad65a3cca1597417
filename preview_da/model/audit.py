"""What became of each report: judged against the forecast from the frame before, for any method."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.tracking import judge, pull
from preview_da.generative.backbone import Forecasting
from preview_da.model.stages import Stages
from preview_da.model.withheld import Withheld
from preview_da.observations.streams import Observations, Stream, masked

USED, OUTLIER, WITHHELD = "used", "outlier", "withheld"


class Findings(NamedTuple):
    """For rows of one sample's observations, each of the shape of their values.

    `summary[name][frame]` is that of each frame's `Verdict`, and its `pull`.
    """

    forecast: np.ndarray
    analysis: np.ndarray
    kept: np.ndarray
    summary: dict[str, np.ndarray]


@jax.jit
def _examine(
    forecaster: Forecasting, rows: Observations, state: Array, frames: Array
) -> tuple[Array, Findings]:
    backbone = forecaster.backbone()

    def frame(state: Array, row: Array) -> tuple[Array, Findings]:
        arrival, analysis = rows[row], frames[row]
        forecast = backbone.decode(backbone.deterministic(jax.random.key(0), state))
        verdict = judge(backbone, arrival, forecast)
        measured: Any = arrival.measure(forecast), arrival.measure(analysis), verdict.kept
        summary: Any = verdict.summary | {"pull": pull(backbone, forecast, analysis)}
        return backbone.coding.extend(state, analysis), Findings(*measured, summary=summary)  # type: ignore[misc]

    return jax.lax.scan(frame, state, jnp.arange(len(frames)))


def examine(
    stages: Stages, rows: Observations, state: np.ndarray, frames: np.ndarray
) -> tuple[np.ndarray, Findings]:
    """`frames` are the analyses of `rows`. They follow the forecaster's `state`, and move it on."""
    return jax.device_get(_examine(stages.forecaster(), rows, state, frames))


class Audit:
    """Follows a run chunk by chunk, from the forecaster's states `first[sample]`.

    The controller screens its own arrivals. For another method the audit notes the gross outliers
    in `outliers[sample, row]`, and the run is repeated `without` them.
    """

    def __init__(self, stages: Stages, withheld: Withheld) -> None:
        self.stages, self.withheld = stages, withheld
        self.outliers: dict[tuple[int, int], np.ndarray] = {}
        self.settled = False

    def begin(self, first: np.ndarray) -> None:
        """Before each pass."""
        self.latest, self.counts = np.array(first), Counter[tuple[str, str]]()

    def _screened(self, sample: int, rows: Observations, first_row: int) -> np.ndarray:
        kept = np.ones(rows.mask.shape, bool)
        for row in range(rows.frames):
            kept[row].flat[self.outliers.get((sample, first_row + row), [])] = False
        return kept

    def without_outliers(self) -> list[Stream]:
        """The observations for a second pass, in which no more outliers are noted."""
        self.settled = True
        return [masked(x, partial(self._screened, i)) for i, x in enumerate(self.withheld.rest)]

    def _note_outliers(
        self, sample: int, first_row: int, offered: np.ndarray, found: Findings
    ) -> None:
        """A forecast that is off track is no judge of its observations."""
        rejected = (offered & ~found.kept).reshape(len(offered), -1)
        for row in np.flatnonzero(rejected.any(1) & ~found.summary["off_track"]):
            self.outliers[sample, first_row + int(row)] = np.flatnonzero(rejected[row])

    def follow(
        self, sample: int, first_row: int, states: np.ndarray, examined: bool, self_screened: bool
    ) -> tuple[Observations, dict[str, np.ndarray], Findings | None]:
        """The observations of `states[frame]`, a mask for each status, and any findings.

        It makes no forecasts unless the chunk is to be `examined`.
        """
        rows = self.withheld.streams[sample][first_row : first_row + len(states)]
        hidden, found = self.withheld.hidden(sample, rows, first_row), None
        used = offered = rows.mask & ~hidden
        if examined:
            latest, found = examine(
                self.stages, replace(rows, mask=offered), self.latest[sample], states
            )
            if not (self_screened or self.settled):
                self._note_outliers(sample, first_row, offered, found)
            used = offered & (
                found.kept if self_screened else self._screened(sample, rows, first_row)
            )
            totals = (mask.reshape(len(mask), -1).sum(1) for mask in (used, offered & ~used))
            found.summary.update(zip(("used", "rejected"), totals, strict=True))
        # A forecaster that reads earlier frames is examined in every chunk, or in none.
        if examined or not self.stages.is_empirical:
            self.latest[sample] = latest if examined else states[-1]
        statuses = {USED: used, OUTLIER: offered & ~used, WITHHELD: hidden}
        self.count(rows, statuses)
        return rows, statuses, found

    def count(self, rows: Observations, statuses: dict[str, np.ndarray]) -> None:
        """Adds to `counts[status, field]`."""
        names, fields = self.stages.system.domain.fields, rows.fields
        for status, mask in statuses.items():
            totals = np.bincount(fields[mask], minlength=len(names))
            self.counts += Counter(
                {(status, name): int(n) for name, n in zip(names, totals, strict=True)}
            )
