"""--mode=sample: draws from the flow or, given a state, forecasts from it."""

import logging
from pathlib import Path

from preview_da.errors import InputError
from preview_da.io.writing import state_file

from .. import sample as forecasts
from ..job import Job
from ..outputs import check_output
from .drawing import Choice, Drawer

log = logging.getLogger("preview_da")


def run(job: Job, initial_state: Path | None = None, output: Path | None = None) -> None:
    config = job.config
    if initial_state:
        if "forecaster" not in config.train:
            raise InputError("this config has no forecaster, so it takes no --initial_state")
        config.forecast_frames = config.forecast_frames or 1
        return forecasts.run(job, initial_state, output)
    output, drawer = check_output(output), Drawer(job)
    states = drawer(Choice.of(job), config.members)
    sizes = {"member": config.members} if config.members > 1 else {}
    with state_file(output, job.system, [0.0], sizes) as (append, rest):
        append(states[None, :, None])
        rest.attrs |= job.provenance() | {"sampling_seconds": drawer.seconds}
    log.info("wrote %s", output)
