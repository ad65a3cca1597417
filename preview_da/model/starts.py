"""Where an assimilation begins: at a given state, cold, or where a restart file left off."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from preview_da.assimilation.operational import cold_start
from preview_da.errors import InputError
from preview_da.io.observations import Reports
from preview_da.io.restart import Restart
from preview_da.io.sources import items_of, paths_of
from preview_da.io.states import States, read_forcings, read_states
from preview_da.io.units import check_unit
from preview_da.model.stages import Stages
from preview_da.observations.quality import FAR_OUT
from preview_da.observations.streams import Stream

_cold_start = jax.jit(cold_start, static_argnums=1)


@dataclass(frozen=True)
class Start:
    """The state `x[sample, *grid, field]` at `frame`, and the `reports` from there on.

    Frame 0 is at the time `origin`. A cold start has no `x` until its first reports have errors,
    and is `cold` also if it begins from the climate at frame −1.
    `labels` are those of the initial state. `drift` is as in `Reports.streams`.
    """

    reports: Reports
    origin: float
    frame: int = 0
    x: np.ndarray | None = None
    labels: tuple = ()
    restart: Restart | None = None
    drift: np.ndarray | None = None

    @property
    def cold(self) -> bool:
        """Whether the first state is only a guess."""
        return self.restart is None and (self.x is None or self.frame < 0)

    def time(self, stages: Stages, frames: Any = 0) -> Any:
        """So many frames after the start."""
        return self.origin + stages.system.domain.interval * (self.frame + frames)

    def last(self, stages: Stages) -> int:
        """How many frames after the start the last report is."""
        return int(self.reports.frames(self.origin, stages.system.domain).max()) - self.frame

    def between(self, stages: Stages, after: int, until: int) -> Reports:
        """The reports from `after + 1` to `until` frames past the start."""
        frames = self.reports.frames(self.origin, stages.system.domain) - self.frame
        return self.reports.where((after < frames) & (frames <= until))

    def streams(self, stages: Stages, frames: int, after: int = 0) -> list[Stream]:
        """Of `frames` frames, beginning `after + 1` past the start."""
        reports = self.between(stages, after, after + frames)
        return reports.streams(stages.system, self.origin, self.frame + after, frames, self.drift)

    def first(self, stages: Stages) -> np.ndarray:
        """`x`, or else the first arrival, interpolated with the covariance of the states."""
        if self.x is not None:
            return self.x
        climate, shape = stages.climate_at(self.origin), stages.system.domain.state_shape
        arrivals = (stream[:1][0] for stream in self.streams(stages, 1, -1))
        return np.stack([_cold_start(climate, shape, arrival) for arrival in arrivals])


def read_start(stages: Stages, source: Any, frames: Literal["one", "last"] = "one") -> States:
    """`read_states`, checked against the scale of the training data, with land filled."""
    system, (centre, deviation) = stages.system, map(np.asarray, stages.climate()[:2])
    coarsen = 1 if stages.step is not None else stages.settings.forecaster.architecture.coarsen
    states = read_states(source, system, coarsen, frames)
    units = system.domain.units or ("",) * len(centre)
    for i, field in enumerate(system.domain.fields):
        values = states.x[..., i][np.isfinite(states.x[..., i])]
        stated = bool(units[i]) and "units" in states.labels.attributes.get(field, {})
        check_unit(states.name, field, units[i], values, centre[i], deviation[i], stated=stated)
        if (distance := np.sqrt(np.mean((values - centre[i]) ** 2)) / deviation[i]) > FAR_OUT:
            raise InputError(
                f"{states.name}: {field} lies {distance:.3g} deviations from the training data's "
                "mean: check its unit"
            )
    return replace(states, x=system.masked(states.x, centre))


def forcing_paths(source: Any) -> list[Path]:
    """The files among the forcings' `source`, which may be None."""
    return [] if source is None else list(paths_of(items_of(source)))


def with_forcings(stages: Stages, source: Any, times: np.ndarray) -> Stages:
    """With the forcings that `source` holds at `times`, if the model has any."""
    names = stages.system.domain.forcings
    if bool(names) != (source is not None):
        needs = f"this model needs the forcings {', '.join(names)}, at every frame"
        raise InputError(needs if names else "this model was trained without forcings")
    return stages.forced(read_forcings(source, stages.system, times), times[0]) if names else stages


def _after(stages: Stages, start: Start, frame: int, cause: str) -> Start:
    """Without the reports up to `frame`, which are counted under `cause`."""
    domain, reports = stages.system.domain, start.reports
    early = reports.frames(start.origin, domain) <= frame
    if early.all():
        time = domain.clock.times(start.origin + domain.interval * np.array([frame]))[0]
        raise InputError(f"{reports.name} has no arrival after the first state's time, {time}")
    return replace(start, reports=reports.without(early, cause))


def _in_the_reports_order(states: States, reports: Reports) -> np.ndarray:
    first = states.x[:, 0, 0]
    if len(first) not in (1, reports.samples):
        raise InputError(
            f"{states.name} has {len(first)} samples, but {reports.name} has {reports.samples}"
        )
    theirs = next((each.samples for each in reports.labels if each.samples is not None), None)
    if len(first) > 1 and states.labels.samples is not None and theirs is not None:
        order = states.labels.samples.get_indexer_for(theirs)
        if len(order) != len(first) or (order < 0).any():
            raise InputError(f"{states.name} and {reports.name} label their samples differently")
        first = first[order]
    return np.broadcast_to(first, (reports.samples, *first.shape[1:]))


def warm(stages: Stages, reports: Reports, states: States) -> Start:
    """From the user's initial `states`."""
    first, origin = _in_the_reports_order(states, reports), float(states.times[0])
    start = Start(reports, origin, x=first, labels=(states.labels,))
    return _after(stages, start, 0, "too early")


def cold(stages: Stages, reports: Reports, history: bool) -> Start:
    """Frame 0 is the first arrival's.

    A method that needs no `history` draws that frame itself, after a frame −1 that is never shown.
    """
    domain = stages.system.domain
    start = _after(stages, Start(reports, reports.first_frame(domain)), -1, "too early")
    if history:
        return start
    climate = stages.climate_at(start.origin - domain.interval)
    mean = np.broadcast_to(climate.centre, (reports.samples, *domain.state_shape))
    return replace(start, frame=-1, x=mean)


def resumed(stages: Stages, reports: Reports, restart: Restart, absorbed: int) -> Start:
    """Reports can no longer be used for final frames, or for the `absorbed` frames after them."""
    domain = stages.system.domain
    late = reports.frames(restart.origin, domain) <= restart.frame + absorbed
    reports = reports.without(late, "too late").after(restart.pending, domain)
    if reports.samples != len(restart.x):
        raise InputError(f"the restart file has {len(restart.x)} samples, not {reports.samples}")
    start = Start(reports, restart.origin, restart.frame, restart.x[:, 0], restart=restart)
    return _after(stages, start, restart.frame, "too late")
