"""From reports to a labelled analysis."""

import json
import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from preview_da.assimilation import tracking
from preview_da.assimilation.runner import Result, join
from preview_da.errors import InputError, LostTrackError
from preview_da.io.files import locked, output_path
from preview_da.io.observations import Reports, open_reports
from preview_da.io.states import States
from preview_da.model import noise, starts
from preview_da.model.audit import USED, Audit, examine
from preview_da.model.cycling import Cycle
from preview_da.model.ledger import Ledger, open_ledger, summarise
from preview_da.model.methods import METHODS, make_method, require_weights
from preview_da.model.results import Destination, Output, for_each_member, protected, provenance
from preview_da.model.stages import Stages
from preview_da.model.stations import corrected
from preview_da.model.withheld import Withheld
from preview_da.observations.streams import Stream
from preview_da.settings.running import Run

log = logging.getLogger("preview_da")


class _OutliersFound(Exception):
    """Abandons the files of a pass that must be repeated."""


@dataclass
class Analysis:
    """One run from `start`, which is written to `output` and, row by row, to `table`."""

    stages: Stages
    run: Run
    start: starts.Start
    cycle: Cycle | None
    output: Output
    table: Path | None

    def __post_init__(self) -> None:
        stages, run, cycle = self.stages, self.run, self.cycle
        self.start, self.errors = noise.with_errors(stages, noise.with_drift(stages, self.start))
        start, last = self.start, self.start.last(stages)
        self.frames = last + run.forecast_frames
        if not self.frames:
            raise InputError(f"{start.reports.name} has no arrival after its first")
        first, streams = start.first(stages), start.streams(stages, self.frames)
        self.first = start.restart.x if start.restart else for_each_member(first, run.members)
        self.withheld = Withheld(run, streams, start.frame, stages.climate())
        self.audit = Audit(stages, self.withheld)
        known: dict[str, Any] = {"cold": start.x is None}
        known["fitted"] = tuple(start.restart.fitted) if start.restart else ()
        chosen = cycle.continued(run) if cycle else run
        self.method = make_method(stages, chosen, self.withheld.rest, first, **known)
        self.final = max(last - cycle.delay(self.method), 0) if cycle else self.frames

    @property
    def times(self) -> np.ndarray:
        """Of the start and of each frame after it. A report on a frame gives that its own time."""
        domain, start = self.stages.system.domain, self.start
        times = start.origin + domain.interval * (start.frame + np.arange(self.frames + 1))
        rows, theirs = start.reports.frames(start.origin, domain) - start.frame, start.reports.times
        on_frame = np.abs(theirs - times[rows]) < noise.ON_FRAME * domain.interval
        if not domain.dates:
            times[rows[on_frame]] = theirs[on_frame]
        return times

    def _chunks(self, seen: list[Stream]) -> Any:
        state = self.cycle.state(self.method) if self.cycle else None
        if state is None and self.start.frame < 0:  # Such a method's state is the frame itself.
            state = self.first
        begin = self.first[:, 0] if state is None else state
        resuming = {"resumed_at": None if state is None else self.start.frame}
        resuming["keep_after"] = self.final if self.cycle else None
        return self.method.chunks(begin, seen, self.run.members, **resuming)

    def _account_for_a_cold_start(self, ledger: Ledger | None) -> None:
        for sample, stream in enumerate(self.start.streams(self.stages, 1, -1)):
            rows, x = stream[:], self.first[sample, :1]
            self.audit.count(rows, {USED: rows.mask})
            if ledger:
                found = examine(self.stages, rows, x[0], x)
                unknown = np.full_like(found.forecast, np.nan)
                ledger.add(sample, -1, rows, {USED: rows.mask}, found._replace(forecast=unknown))

    def _audited(self, chunk: Result, first_row: int, ledger: Ledger | None) -> Result:
        """`chunk` without its states, and with the diagnostics of a `Verdict` for any method."""
        own, summaries = "off_track" in chunk.diagnostics, []
        for sample, members in enumerate(chunk.states):
            rejects = own and chunk.diagnostics["rejected"][sample].any()
            examined = bool(ledger or rejects or not (own or self.run.method == "none"))
            states = members[0] if len(members) == 1 else members.mean(0)
            rows, statuses, found = self.audit.follow(sample, first_row, states, examined, own)
            if found:
                summaries.append(found.summary)
            if found and ledger:
                ledger.add(sample, first_row, rows, statuses, found)
        diagnostics = chunk.diagnostics
        if summaries and not own:
            diagnostics = jax.tree.map(lambda *rows: np.stack(rows)[:, None], *summaries)
        return replace(chunk, states=np.empty((0, 0, 0)), diagnostics=diagnostics)

    def _diagnose(self, rest: xr.Dataset, diagnostics: dict[str, np.ndarray]) -> None:
        """Adds the diagnostics of each frame to `rest`, and finds where the run is lost."""
        restart, samples = self.start.restart, len(self.first)
        before = tracking.Streaks(*(restart.streaks if restart else np.zeros((2, samples), int)))
        off_track = arrived = pulls = np.zeros((samples, self.frames), bool)
        if "off_track" in diagnostics:
            used, rejected = diagnostics["used"][:, 0], diagnostics["rejected"][:, 0]
            off_track = diagnostics["off_track"].mean(1) > 0.5
            pulls = diagnostics["pull"].mean(1)
            arrived = (used + rejected > 0) & METHODS[self.run.method].tracks
        self.streaks = tracking.streaks(off_track, arrived, pulls, before)
        self.lost = tracking.lost(self.streaks, self.start.frame)
        if "off_track" not in diagnostics:
            return
        columns = {
            name: np.pad(x, [(0, 0), (1, 0)])
            for name, x in dict(used=used, rejected=rejected).items()
        }
        innovation = diagnostics["innovation"].mean(1)
        columns["innovation"] = np.pad(innovation, [(0, 0), (1, 0)], constant_values=np.nan)
        for name, values in (columns | {"lost": self.lost}).items():
            values = values[:, -rest.sizes["time"] :]
            rest[name] = (
                (("sample", "time"), values) if rest.encoding["samples"] else ("time", values[0])
            )
        rest.attrs |= {"values_used": int(used.sum()), "values_rejected": int(rejected.sum())}
        if used.any():
            log.info("median innovation: %.3g deviations", np.nanmedian(innovation))

    def _describe(self, rest: xr.Dataset, result: Result) -> None:
        left_out = self.start.reports.left_out
        rest.attrs |= provenance(self.stages, self.run, options=self.method.brief.options)
        rest.attrs |= self.withheld.attributes() | {"sampling_seconds": result.sampling_seconds}
        rest.attrs["reports_left_out"] = summarise(self.audit.counts, left_out)
        if self.errors:
            rest.attrs["estimated_errors"] = json.dumps(self.errors)
        self._diagnose(rest, result.diagnostics)
        if self.cycle:
            provisional = np.arange(self.frames + 1) > self.final
            rest["provisional"] = ("time", provisional[-rest.sizes["time"] :])
            late = left_out[left_out["status"] == "too late"]
            rest.attrs["late_arrivals_left_out"] = late["time"].nunique()

    def _pass(self, seen: list[Stream]) -> tuple[Result, np.ndarray]:
        """Writes the files. Returns the chunks' summary, and the last final frame."""
        start, shown = self.start, self.start.frame >= 0
        labels, times = (*start.labels, *start.reports.labels), self.times[0 if shown else 1 :]
        summaries, done, final_x = [], 0, self.first
        self.audit.begin(self.first.mean(1))
        self.withheld.totals[:] = 0
        with (
            open_ledger(self.table, self.stages, start) as ledger,
            self.output.open(times, len(self.first), self.run.members, labels) as (append, rest),
        ):
            if shown:
                append(self.first[:, :, None])
            if start.x is None:
                self._account_for_a_cold_start(ledger)
            for chunk in self._chunks(seen):
                append(chunk.states)
                self.withheld.score(chunk.states, done)
                summaries.append(self._audited(chunk, done, ledger))
                if done < self.final <= done + chunk.states.shape[2]:
                    final_x = chunk.states[:, :, self.final - done - 1].copy()
                done += chunk.states.shape[2]
            if self.audit.outliers and not self.audit.settled:
                raise _OutliersFound
            self._describe(rest, result := join(summaries))
        return result, final_x

    def __call__(self) -> xr.Dataset:
        """A run that is lost is written, but leaves the restart file as it was."""
        try:
            result, final_x = self._pass(self.withheld.rest)
        except _OutliersFound:
            log.info("running again without the gross outliers")
            result, final_x = self._pass(self.audit.without_outliers())
        where = self.output.path or "the analysis"
        log.info("wrote %s: sampling took %.2f s", where, result.sampling_seconds)
        if self.lost.any():
            frame, sample = np.argwhere(self.lost.T)[0]
            time = self.stages.system.domain.clock.times(self.times)[frame]
            error = LostTrackError(
                f"sample {sample} lost track at time {time}: the forecasts stay far from the "
                "observations. The analysis flags those frames as `lost`. Check the first state, "
                "and the observations' units, times and errors."
            )
            error.analysis = self.output.dataset()
            raise error
        if self.cycle:
            self.cycle.write(
                self.method, self.start, self.final, final_x, result.kept, self.streaks
            )
        return self.output.dataset()


def _start(
    stages: Stages, run: Run, reports: Reports, initial: States | None, cycle: Cycle | None
) -> starts.Start:
    if cycle and cycle.previous:
        log.info("continuing from frame %d of %s", cycle.previous.frame, cycle.path)
        start = starts.resumed(stages, reports, cycle.previous, cycle.absorbed)
    elif initial:
        start = starts.warm(stages, reports, initial)
    else:
        start = starts.cold(stages, reports, METHODS[run.method].history)
    return replace(start, reports=start.reports.thinned(start.origin, stages.system.domain))


def assimilate(
    stages: Stages,
    run: Run,
    source: Any,
    initial: Any,
    output: Destination,
    restart: Destination,
    table: Destination,
) -> xr.Dataset:
    """See `Model.assimilate`."""
    reports = open_reports(source, stages.system.domain)
    require_weights(stages, run)
    first = None if initial is None else starts.read_start(stages, initial)
    taken = [*reports.paths, *(first.paths if first else ()), *protected(stages)]
    paths: dict[str, Path | None] = {}
    for role, path in {"restart file": restart, "table": table, "output": output}.items():
        paths[role] = path and output_path(path, [*taken, *filter(None, paths.values())], role)  # type: ignore[assignment]
    reports = reports.screened(stages.system, *map(np.asarray, stages.climate()[:2]))
    reports = corrected(stages, reports)
    written, carried = Output(stages, paths["output"]), paths["restart file"]
    with locked(carried.with_name(f".{carried.name}.lock")) if carried else nullcontext():
        cycle = carried and Cycle(carried, stages, run, reports, written.path)
        if cycle and cycle.done and (not paths["table"] or paths["table"].exists()):
            log.info("%s already holds this cycle, and %s stays as it is", carried, written.path)
            return written.dataset()
        start = _start(stages, run, reports, first, cycle or None)
        return Analysis(stages, run, start, cycle or None, written, paths["table"])()
