"""--mode=assimilate: from files of observations and a first state to a file of states."""

import logging
from pathlib import Path

import numpy as np

from preview_da.errors import InputError
from preview_da.io.observations import read_observations
from preview_da.io.states import read_first_frame

from .job import Job
from .methods import make_method
from .outputs import check_output, write_states

log = logging.getLogger("preview_da")


def run(
    job: Job,
    observations: Path | None = None,
    initial_state: Path | None = None,
    output: Path | None = None,
) -> None:
    config, domain = job.config, job.system.domain
    output = check_output(output, observations, initial_state)
    if observations is None:
        raise InputError("--observations=FILE is missing")
    if initial_state is None:
        raise InputError("--initial_state=FILE is missing: the methods start from a known state")
    first, start, source = read_first_frame(initial_state, domain)
    file = read_observations(observations, domain, start)
    if len(first) not in (1, len(file.streams)):
        raise InputError(
            f"{initial_state} has {len(first)} samples, but {observations} has {len(file.streams)}"
        )
    if len(first) > 1 and "sample" in source.coords and "sample" in file.source.coords:
        order = source.indexes["sample"].get_indexer_for(file.source.indexes["sample"])
        if len(order) != len(first) or (order < 0).any():
            raise InputError(f"{initial_state} and {observations} label their samples differently")
        first = first[order]
    first = np.broadcast_to(first, (len(file.streams), *first.shape[1:]))

    seen = [stream.padded(config.forecast_frames) for stream in file.streams]
    result = make_method(job, config.method, seen)(config.seed, first, seen, config.members)
    later = file.times[-1] + domain.interval * np.arange(1, config.forecast_frames + 1)
    write_states(job, output, first, result, np.append(file.times, later), (source, file.source))
    log.info("wrote %s: sampling took %.2f s", output, result.sampling_seconds)
