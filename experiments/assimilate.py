"""--mode=assimilate: from a file of observations to a file of states."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from preview_da.assimilation.runner import join
from preview_da.errors import InputError, LostTrackError
from preview_da.io.files import locked
from preview_da.io.observations import Reports, open_reports
from preview_da.io.restart import read_restart, write_restart
from preview_da.io.states import from_numbers

from . import cycling, diagnostics, start
from .job import Job
from .methods import make_method
from .outputs import check_output, open_output

log = logging.getLogger("preview_da")


def _analyse(job: Job, begun: start.Start, output: Path, restart: Path | None, cycle: str) -> None:
    config, domain, previous = job.config, job.system.domain, begun.restart
    rows = begun.reports.frames(begun.origin, domain) - begun.frame
    last = int(rows.max())
    frames = last + config.forecast_frames
    streams = begun.reports.streams(job.system, begun.origin, begun.frame, frames)
    if not any(stream.arrived.any() for stream in streams):
        raise InputError(f"{begun.reports.path} holds no observed value")
    withheld = diagnostics.Withheld(job, streams, begun.frame)
    method = make_method(job, config.method, withheld.rest)
    final = max(last - method.lookahead, 0) if restart else frames
    times = begun.origin + domain.interval * (begun.frame + np.arange(frames + 1))
    times[rows] = begun.reports.times
    first = cycling.state_of(job, method, previous) if previous else begun.x[:, 0]
    resumed_at = previous.frame if previous else None

    sources, summaries, done, final_x = (*begun.sources, begun.reports.data), [], 0, begun.x
    shown = times if begun.frame >= 0 else times[1:]
    with open_output(job, output, shown, len(streams), sources) as (append, rest):
        if begun.frame >= 0:
            append(begun.x[:, :, None])
        for chunk in method.chunks(config.seed, first, withheld.rest, config.members, resumed_at):
            append(chunk.states)
            withheld.score(chunk.states, done)
            if done < final <= done + chunk.states.shape[2]:
                final_x = chunk.states[:, :, final - done - 1].copy()
            done += chunk.states.shape[2]
            summaries.append(replace(chunk, states=np.empty((0, 0, 0))))
        result = join(summaries)
        rest.attrs |= job.provenance() | withheld.attributes()
        rest.attrs["sampling_seconds"] = result.sampling_seconds
        before = previous.streak if previous else np.zeros(len(streams), int)
        streaks, lost = diagnostics.record(rest, result.diagnostics, before, begun.frame)
        if restart:
            rest["provisional"] = ("time", np.arange(frames + 1) > final)
            rest.attrs["late_arrivals_left_out"] = begun.too_late
    log.info("wrote %s: sampling took %.2f s", output, result.sampling_seconds)

    if restart:
        ending = final, final_x, result.diagnostics, streaks[:, final], cycle
        write_restart(restart, cycling.following(job, method, begun, *ending))
    if lost.any():
        frame, sample = np.argwhere(lost.T)[0]
        raise LostTrackError(
            f"sample {sample} lost track at time {from_numbers(times, domain.dates)[frame]}: the "
            f"forecasts stay far from the observations. {output} flags those frames as `lost`. "
            "Check the observations' units, times and noise_std."
        )


def _fresh(job: Job, reports: Reports, initial_state: Path | None) -> start.Start:
    return start.warm(job, reports, initial_state) if initial_state else start.cold(job, reports)


def run(
    job: Job,
    observations: Path | None = None,
    initial_state: Path | None = None,
    output: Path | None = None,
    restart: Path | None = None,
) -> None:
    output = check_output(output, observations, initial_state, restart)
    if observations is None:
        raise InputError("--observations=FILE is missing")
    if restart and job.config.method != "control":
        raise InputError("--restart needs --config.method=control")
    reports = open_reports(observations, job.system.domain)
    with locked(restart.with_name(f".{restart.name}.lock")) if restart else nullcontext():
        cycle = cycling.cycle_name(reports, output) if restart else ""
        if not (restart and restart.exists()):
            return _analyse(job, _fresh(job, reports, initial_state), output, restart, cycle)
        previous = read_restart(restart)
        if previous.cycle == cycle and output.exists():
            return log.info("%s already holds this cycle, and %s stays as it is", restart, output)
        log.info("continuing from frame %d of %s", previous.frame, restart)
        _analyse(job, start.resumed(job, reports, previous), output, restart, cycle)
