"""--mode=sample: draws from the flow or, given a state, forecasts from it."""

import logging

from preview_da.errors import InputError

from .. import sample as forecasts
from ..job import Job
from ..modes import required

log = logging.getLogger("preview_da")


def run(job: Job, initial_state: str | None = None, output: str | None = None, **more: str) -> None:
    """A forecast is of one frame, unless `forecast_frames` says otherwise."""
    config = job.config
    if initial_state:
        if "forecaster" not in config.train:
            raise InputError("this config has no forecaster, so it takes no --initial_state")
        config.forecast_frames = config.forecast_frames or 1
        return forecasts.run(job, initial_state, output, **more)
    required(output=output)
    job.model.draw(config.members, seed=config.seed, output=output, **job.drawing.to_dict()).close()
    log.info("wrote %s", output)
