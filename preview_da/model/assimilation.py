"""From reports to a labelled analysis."""

import json
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from preview_da.assimilation import tracking
from preview_da.assimilation.runner import Result, join
from preview_da.errors import InputError, LostTrackError
from preview_da.io.files import locked, output_path, write_figure
from preview_da.io.formats import closing_files
from preview_da.io.observations import Reports, open_reports
from preview_da.io.states import States
from preview_da.model import diagnosis, noise, starts
from preview_da.model.audit import USED, Audit, examine
from preview_da.model.cycling import Cycle
from preview_da.model.ledger import Ledger, open_ledger, summarise
from preview_da.model.methods import kind_of, make_method, require_weights
from preview_da.model.portrait import Portrait
from preview_da.model.results import Output, appender, for_each_member, protected, provenance
from preview_da.model.stages import Stages
from preview_da.model.stations import corrected
from preview_da.model.withheld import Withheld
from preview_da.observations.streams import Stream
from preview_da.settings.running import Run

log = logging.getLogger("preview_da")


class _OutliersFound(Exception):
    """Abandons the files of a pass that must be repeated."""


class Frame(NamedTuple):
    """`x[sample, member]`, and its expected error if the method knows that."""

    x: np.ndarray
    std: np.ndarray | None

    @classmethod
    def of(cls, chunk: Result, row: int) -> Frame:
        """Copied, so that the chunk can be freed."""
        std = chunk.diagnostics.get("std")
        return cls(chunk.states[:, :, row].copy(), None if std is None else std[:, :, row].copy())


class Files(NamedTuple):
    """What a run writes."""

    output: Any = None
    restart: Any = None
    table: Any = None
    figure: Any = None

    def checked(self, inputs: list[Path]) -> Files:
        """As paths, of which none is an input or another of them."""
        paths: dict[str, Path] = {}
        for role, path in reversed(self._asdict().items()):
            if path is not None:
                paths[role] = output_path(path, [*inputs, *paths.values()], role)
        return Files(**paths)


@dataclass
class Analysis:
    """One run from `start`. `forcings` is whatever holds the model's."""

    stages: Stages
    run: Run
    start: starts.Start
    cycle: Cycle | None
    files: Files
    forcings: Any

    def __post_init__(self) -> None:
        run, cycle, last = self.run, self.cycle, self.start.last(self.stages)
        self.frames = last + run.forecast_frames
        if not self.frames:
            raise InputError(f"{self.start.reports.name} has no arrival after its first")
        shown = self.times[self.start.frame < 0 :]
        self.stages = stages = starts.with_forcings(self.stages, self.forcings, shown)
        start, self.errors = noise.with_errors(stages, noise.with_drift(stages, self.start))
        self.start, self.output = start, Output(stages, self.files.output)
        first, streams = start.first(stages), start.streams(stages, self.frames)
        self.first = start.restart.x if start.restart else for_each_member(first, run.members)
        self.states = stages.encode(
            self.first.mean(1) if start.restart else first, start.time(stages)
        )
        self.withheld = Withheld(run, streams, start.frame, stages.climate())
        self.audit = Audit(stages, self.withheld)
        fitted = tuple(start.restart.fitted) if start.restart else ()
        chosen, seen = cycle.continued(run) if cycle else run, self.withheld.rest
        origin = {"cold": start.cold, "fitted": fitted, "inherited": bool(cycle and cycle.inherits)}
        self.method = make_method(stages, chosen, seen, self.states, **origin)
        self.final = max(last - cycle.delay(self.method), 0) if cycle else self.frames

    @property
    def times(self) -> np.ndarray:
        """Of the start and of each frame after it. A report on a frame gives that its own time."""
        domain, start = self.stages.system.domain, self.start
        times = start.time(self.stages, np.arange(self.frames + 1))
        rows, theirs = start.reports.frames(start.origin, domain) - start.frame, start.reports.times
        on_frame = np.abs(theirs - times[rows]) < noise.ON_FRAME * domain.interval
        if not domain.dates:
            times[rows[on_frame]] = theirs[on_frame]
        return times

    def _chunks(self, seen: list[Stream]) -> Iterator[Result]:
        carried = self.cycle.state(self.method) if self.cycle else None
        where = {"origin": self.start.frame, "keep_after": self.final if self.cycle else None}
        first = self.states if carried is None else carried
        return self.method.chunks(
            first, seen, self.run.members, resumed=carried is not None, **where
        )

    def _account_for_a_cold_start(self, ledger: Ledger | None) -> None:
        for sample, stream in enumerate(self.start.streams(self.stages, 1, -1)):
            rows, x = stream[:], self.first[sample, :1]
            self.audit.count(rows, {USED: rows.mask})
            if ledger:
                found = examine(self.stages, rows, self.states[sample], x)[1]
                unknown = np.full_like(found.forecast, np.nan)
                ledger.add(sample, -1, rows, {USED: rows.mask}, found._replace(forecast=unknown))

    def _audited(self, chunk: Result, first_row: int, ledger: Ledger | None) -> Result:
        """`chunk` without its states, and with the diagnostics of a `Verdict` for any method."""
        own, summaries = "off_track" in chunk.diagnostics, []
        if ledger:
            ledger.note(chunk.findings, first_row)
        for sample, members in enumerate(chunk.states):
            rejects = own and chunk.diagnostics["rejected"][sample].any()
            examined = bool(ledger or rejects or not (own or self.run.method == "none"))
            states = members[0] if len(members) == 1 else members.mean(0)
            rows, statuses, found = self.audit.follow(sample, first_row, states, examined, own)
            if self.files.figure and not sample:
                self.portrait.consider(chunk, first_row, statuses)
            if found:
                summaries.append(found.summary)
            if found and ledger:
                ledger.add(sample, first_row, rows, statuses, found)
        diagnostics = {name: x for name, x in chunk.diagnostics.items() if name != "std"}
        if summaries and not own:
            diagnostics = jax.tree.map(lambda *rows: np.stack(rows)[:, None], *summaries)
        if "std" in chunk.diagnostics:
            deviation = np.asarray(self.stages.climate().deviation)
            diagnostics["expected"] = diagnosis.expected_errors(chunk.diagnostics["std"], deviation)
        return replace(chunk, states=np.empty((0, 0, 0)), diagnostics=diagnostics, findings={})

    def _diagnosis(self, diagnostics: dict[str, np.ndarray]) -> diagnosis.Diagnosis:
        restart, samples = self.start.restart, len(self.first)
        before = tracking.Streaks(*(restart.streaks if restart else np.zeros((2, samples), int)))
        judged = "off_track" in diagnostics and kind_of(self.stages, self.run).tracks
        return diagnosis.Diagnosis.of(
            diagnostics if judged else {}, before, self.start.frame, self.frames
        )

    def _describe(self, rest: xr.Dataset, result: Result) -> None:
        left_out = self.start.reports.left_out
        rest.attrs |= provenance(self.stages, self.run, options=self.method.brief.options)
        rest.attrs |= self.withheld.attributes() | {"sampling_seconds": result.sampling_seconds}
        rest.attrs["reports_left_out"] = summarise(self.audit.counts, left_out)
        if self.errors:
            rest.attrs["estimated_errors"] = json.dumps(self.errors)
        if "off_track" in (found := result.diagnostics):
            diagnosis.add_columns(rest, found, self._diagnosis(found).lost)
        if "expected" in found:
            diagnosis.report_knowledge(rest, found["expected"])
        if self.cycle:
            provisional = np.arange(self.frames + 1) > self.final
            rest["provisional"] = ("time", provisional[-rest.sizes["time"] :])
            late = left_out[left_out["status"] == "too late"]
            rest.attrs["late_arrivals_left_out"] = late["time"].nunique()

    def _pass(self, seen: list[Stream]) -> tuple[Result, Frame]:
        """Writes the files. Returns the chunks' summary, and the last final frame."""
        start, shown = self.start, self.start.frame >= 0
        labels, times = (*start.labels, *start.reports.labels), self.times[0 if shown else 1 :]
        final = Frame(self.first, start.restart.std if start.restart else None)
        summaries, done = [], 0
        self.audit.begin(self.states)
        self.withheld.totals[:] = 0
        self.portrait = Portrait(self.stages, start)
        with (
            open_ledger(self.files.table, self.stages, start) as ledger,
            self.output.open(times, len(self.first), self.run.members, labels) as (append, rest),
        ):
            write = appender(append, self.first if shown else None, final.std)
            if start.x is None:
                self._account_for_a_cold_start(ledger)
            for chunk in self._chunks(seen):
                write(chunk)
                self.withheld.score(chunk.states, done)
                summaries.append(self._audited(chunk, done, ledger))
                if done < self.final <= done + chunk.states.shape[2]:
                    final = Frame.of(chunk, self.final - done - 1)
                done += chunk.states.shape[2]
            if self.audit.outliers and not self.audit.settled:
                raise _OutliersFound
            self._describe(rest, result := join(summaries))
        return result, final

    def __call__(self) -> xr.Dataset:
        """A run that is lost is written, but leaves the restart file as it was."""
        try:
            result, final = self._pass(self.withheld.rest)
        except _OutliersFound:
            log.info("running again without the gross outliers")
            result, final = self._pass(self.audit.without_outliers())
        where = self.output.path or "the analysis"
        log.info("wrote %s: sampling took %.2f s", where, result.sampling_seconds)
        if self.files.figure:
            write_figure(self.files.figure, self.portrait.figure())
        streaks, lost = self._diagnosis(result.diagnostics)
        if lost.any():
            frame, sample = np.argwhere(lost.T)[0]
            domain = self.stages.system.domain
            time = (
                domain.clock.times(self.times)[frame]
                if domain.dates
                else f"{self.times[frame]:.9g}"
            )
            error = LostTrackError(
                f"sample {sample} lost track at time {time}: the forecasts stay far from the "
                "observations, or too little is observed. The analysis flags those frames as "
                "`lost`. Check the first state, and the observations' units, times and errors."
            )
            error.analysis = self.output.dataset()
            raise error
        if self.cycle:
            self.cycle.write(self.method, self.start, self.final, *final, result.kept, streaks)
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
        start = starts.cold(stages, reports, kind_of(stages, run).history)
    return replace(start, reports=start.reports.thinned(start.origin, stages.system.domain))


@closing_files()
def assimilate(
    stages: Stages, run: Run, source: Any, initial: Any, forcings: Any, files: Files
) -> xr.Dataset:
    """See `Model.assimilate`."""
    reports = open_reports(source, stages.system.domain)
    require_weights(stages, run)
    first = None if initial is None else starts.read_start(stages, initial)
    inputs = [*reports.paths, *(first.paths if first else ()), *protected(stages)]
    files = files.checked([*inputs, *starts.forcing_paths(forcings)])
    reports = reports.screened(stages.system, *map(np.asarray, stages.climate()[:2]))
    reports, carried = corrected(stages, reports), files.restart
    with locked(carried.with_name(f".{carried.name}.lock")) if carried else nullcontext():
        cycle = Cycle(carried, stages, run, reports, files.output) if carried else None
        if cycle and cycle.done and all(path.exists() for path in files if path):
            log.info("%s already holds this cycle, and %s stays as it is", carried, files.output)
            return Output(stages, files.output).dataset()
        start = _start(stages, run, reports, first, cycle)
        return Analysis(stages, run, start, cycle, files, forcings)()
