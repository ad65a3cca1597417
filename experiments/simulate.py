"""--mode=simulate: writes the data set."""

from preview_da.errors import InputError
from preview_da.model.sources import Simulation
from preview_da.model.twin import size_of

from .job import Job


def run(job: Job) -> None:
    """Test trajectories follow the run's seed."""
    stages, config = job.model.stages, job.config
    if not isinstance(stages.source, Simulation):
        raise InputError("this config reads its data from a file, and has no simulator")
    test = stages.request("test", size=size_of(job.trial, config.forecast_frames), seed=config.seed)
    for request in (stages.request("train"), stages.request("validation"), test):
        paths = stages.source.files(request)
        print(f"{request.split}: {len(paths)} trajectories in {paths[0].parent}")
