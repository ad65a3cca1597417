"""--mode=assimilate: from a file of observations to a file of states."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from preview_da.assimilation.operational import State
from preview_da.assimilation.runner import Result, join
from preview_da.errors import InputError, LostTrackError
from preview_da.io.observations import open_reports
from preview_da.io.restart import Restart, read_restart, write_restart
from preview_da.io.states import from_numbers
from preview_da.observations.streams import Stream

from . import diagnostics, start
from .job import Job
from .methods import Method, make_method
from .outputs import check_output, open_output

log = logging.getLogger("preview_da")


def _identity(job: Job, method: Method) -> str:
    """What must stay the same for split runs to equal one."""
    hashes = {kind: used["hash"] for kind, used in job.used.items()}
    settings = {name: job.config[name] for name in ("seed", "members", "withhold")}
    return json.dumps(hashes | settings | {"lookahead": method.lookahead}, sort_keys=True)


def _chunks(
    job: Job, method: Method, x: np.ndarray, seen: list[Stream], restart: Restart | None
) -> Iterator[Result]:
    config = job.config
    if restart is None:
        return method.chunks(config.seed, x[:, 0], seen, config.members)
    if restart.identity != _identity(job, method):
        raise InputError(
            f"the restart file was written with {restart.identity}, not {_identity(job, method)}"
        )
    state = State(x, restart.position, np.full_like(restart.position, restart.frame), restart.seed)
    return method.chunks(config.seed, state, seen, config.members, resumed_at=restart.frame)


def run(
    job: Job,
    observations: Path | None = None,
    initial_state: Path | None = None,
    output: Path | None = None,
    restart: Path | None = None,
) -> None:
    config, domain = job.config, job.system.domain
    output = check_output(output, observations, initial_state, restart)
    if observations is None:
        raise InputError("--observations=FILE is missing")
    if restart and config.method != "control":
        raise InputError("--restart needs --config.method=control")
    reports = open_reports(observations, domain)
    previous = read_restart(restart) if restart and restart.exists() else None
    if previous:
        log.info("continuing from frame %d of %s", previous.frame, restart)
        begun = start.resumed(job, reports, previous)
    else:
        begun = (
            start.warm(job, reports, initial_state) if initial_state else start.cold(job, reports)
        )

    rows = begun.reports.frames(begun.origin, domain) - begun.frame
    last = int(rows.max())
    frames = last + config.forecast_frames
    streams = begun.reports.streams(job.system, begun.origin, begun.frame, frames)
    if not any(stream.arrived.any() for stream in streams):
        raise InputError(f"{observations} holds no observed value")
    withheld = diagnostics.Withheld(job, streams, begun.frame)
    method = make_method(job, config.method, withheld.rest)
    final = max(last - method.lookahead, 0) if restart else frames
    times = begun.origin + domain.interval * (begun.frame + np.arange(frames + 1))
    times[rows] = begun.reports.times

    sources, summaries, done = (*begun.sources, begun.reports.data), [], 0
    final_x = begun.x
    with open_output(job, output, times, len(streams), sources) as (append, rest):
        append(begun.x[:, :, None])
        for chunk in _chunks(job, method, begun.x, withheld.rest, previous):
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
        position, seed = (result.diagnostics[name] for name in ("position", "seed"))
        earlier = previous.position if previous else np.zeros_like(position[..., 0])
        position = position[..., final - 1] if final else earlier
        where = begun.frame + final, begun.origin, _identity(job, method)
        pending = begun.reports.where(rows > final).data.compute()
        saved = Restart(final_x, position, seed[..., 0], streaks[:, final], *where, pending)
        write_restart(restart, saved)
    if lost.any():
        frame, sample = np.argwhere(lost.T)[0]
        raise LostTrackError(
            f"sample {sample} lost track at time {from_numbers(times, domain.dates)[frame]}: the "
            f"forecasts stay far from the observations. {output} flags those frames as `lost`. "
            "Check the observations' units, times and noise_std."
        )
