"""--mode=sample: free forecasts, from a given state or from the test trajectories' first."""

import logging

from .job import Job
from .modes import required

log = logging.getLogger("preview_da")


def run(
    job: Job,
    initial_state: str | None = None,
    output: str | None = None,
    forcings: str | None = None,
) -> None:
    """Of `forecast_frames` frames, or else of as many as a test trajectory has."""
    required(output=output)
    config = job.config
    frames = config.forecast_frames or config.test.frames
    sizes = {"members": config.members, "seed": config.seed, "count": job.trial.count}
    job.model.forecast(initial_state, frames, output=output, forcings=forcings, **sizes).close()
    log.info("wrote %s", output)
