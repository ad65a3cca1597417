"""Free forecasts."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from preview_da.model.methods import make_method
from preview_da.model.results import Destination, Output
from preview_da.model.stages import Stages
from preview_da.model.starts import read_start
from preview_da.observations.streams import on_grid
from preview_da.settings.running import Run
from preview_da.settings.training import Split


def forecast(stages: Stages, run: Run, initial: Any, count: int, output: Destination) -> xr.Dataset:
    """See `Model.forecast`. Without `initial`, it starts from `count` test trajectories."""
    domain, frames = stages.system.domain, run.forecast_frames
    stages.forecaster()
    if initial is None:
        written = Output(stages, output)
        data = stages.trajectories("test", size=Split(count, 1 + frames), seed=run.seed)
        first, origin, labels = np.stack([x[:1] for x in data[:count]]), 0.0, []
    else:
        states = read_start(stages, initial, "last")
        written = Output(stages, output, states.paths)
        first, origin, labels = states.x[:, :, 0], float(states.times[0]), [states.labels]
    if run.members == 1:
        run = replace(run, members=first.shape[1])
    first = first[:, np.arange(run.members) % first.shape[1]]
    blind = np.full((frames, *(1,) * len(domain.shape), len(domain.fields)), np.nan)
    nothing = [on_grid([np.zeros((1, size)) for size in domain.shape], blind)] * len(first)
    method = make_method(stages, run, nothing, first[:, 0])
    chunks = method.chunks(first, nothing, run.members, resumed_at=0)  # Its state is the frame.
    written.write(run, first, chunks, origin + domain.interval * np.arange(frames + 1), labels)
    return written.dataset()
