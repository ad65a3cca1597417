"""--mode=sample: free forecasts, from a given state or from freshly simulated ones."""

import logging
from pathlib import Path

import numpy as np

from preview_da.io.states import read_first_frame

from .job import Job
from .methods import make_method
from .outputs import check_output, write_states

log = logging.getLogger("preview_da")


def run(job: Job, initial_state: Path | None = None, output: Path | None = None) -> None:
    config, domain = job.config, job.system.domain
    config.method = "none"
    output = check_output(output, initial_state)
    frames = config.forecast_frames or config.test.frames
    nothing = job.empty_stream(frames)
    forecast = make_method(job, "none", [nothing])
    if initial_state is None:
        first, start, sources = job.twin("test", config.test.count, 0)[0], 0.0, []
    else:
        first, start, *sources = read_first_frame(initial_state, domain)
    result = forecast(config.seed, first, [nothing] * len(first), config.members)
    times = start + domain.interval * np.arange(frames + 1)
    write_states(job, output, first, result, times, tuple(sources))
    log.info("wrote %s: sampling took %.2f s", output, result.sampling_seconds)
