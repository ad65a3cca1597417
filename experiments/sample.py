"""--mode=sample: free forecasts, from a given state or from the test trajectories' first."""

import logging
from pathlib import Path

import numpy as np

from preview_da.observations.streams import on_grid

from .job import Job
from .methods import make_method
from .outputs import check_output, write_run
from .start import read_start

log = logging.getLogger("preview_da")


def run(job: Job, initial_state: Path | None = None, output: Path | None = None) -> None:
    config, domain = job.config, job.system.domain
    output = check_output(output, initial_state)
    frames, ndim = config.forecast_frames or config.test.frames, len(domain.shape)
    config.method, config.forecast_frames = "none", 0
    blind = np.full((frames, *(1,) * ndim, len(domain.fields)), np.nan)
    nothing = on_grid([np.zeros((1, size)) for size in domain.shape], blind)
    forecast = make_method(job, "none", [nothing])
    if initial_state is None:
        first, origin, source = job.twin("test", config.test.count, 0).first, 0.0, None
    else:
        first, origin, source = read_start(job, initial_state)
    chunks = forecast.chunks(config.seed, first, [nothing] * len(first), config.members)
    times = origin + domain.interval * np.arange(frames + 1)
    write_run(job, output, first, chunks, times, [] if source is None else [source])
    log.info("wrote %s", output)
