"""Free forecasts."""

from dataclasses import replace
from functools import reduce
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr

from preview_da.io.formats import closing_files
from preview_da.io.labels import Labels
from preview_da.io.states import States
from preview_da.model.methods import make_method
from preview_da.model.results import Destination, Output
from preview_da.model.stages import Stages
from preview_da.model.starts import forcing_paths, read_start, with_forcings
from preview_da.observations.streams import on_grid
from preview_da.settings.running import Run
from preview_da.settings.training import Split


def _first_frames(stages: Stages, run: Run, count: int) -> States:
    """Of `count` test trajectories."""
    data = stages.trajectories("test", size=Split(count, 1 + run.forecast_frames), seed=run.seed)
    times = stages.source.starts("test") or [0.0]
    x = np.stack([each[:1] for each, time in zip(data, cycle(times)) if time == times[0]][:count])
    return States(x[:, None], np.array(times[:1]), Labels(has_samples=True), "the test data", ())


@closing_files()
def forecast(
    stages: Stages, run: Run, initial: Any, count: int, output: Destination, forcings: Any
) -> xr.Dataset:
    """See `Model.forecast`. Without `initial`, it starts from `count` test trajectories."""
    domain, frames = stages.system.domain, run.forecast_frames
    stages.forecaster()
    given = (
        _first_frames(stages, run, count)
        if initial is None
        else read_start(stages, initial, "last")
    )
    written = Output(stages, output, [*given.paths, *forcing_paths(forcings)])
    times = given.times[-1] + domain.interval * np.arange(frames + 1)
    stages = with_forcings(stages, forcings, times)
    if run.members == 1:
        run = replace(run, members=given.x.shape[1])
    history = given.x[:, np.arange(run.members) % given.x.shape[1]]
    oldest, *later = np.moveaxis(history.reshape(-1, *history.shape[2:]), 1, 0)
    states = reduce(stages.extend, later, stages.encode(oldest, given.times[0]))
    states = states.reshape(*history.shape[:2], *states.shape[1:])
    blind = np.full((frames, *(1,) * len(domain.shape), len(domain.fields)), np.nan)
    nothing = [on_grid([np.zeros((1, size)) for size in domain.shape], blind)] * len(states)
    method = make_method(stages, run, nothing, states[:, 0])
    chunks = method.chunks(states, nothing, run.members, resumed=True)  # It carries no more.
    written.write(run, history[:, :, -1], chunks, times, [given.labels])
    return written.dataset()
