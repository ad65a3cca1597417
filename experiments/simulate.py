"""--mode=simulate: writes the data set."""

from preview_da.io.trajectories import SPLITS

from .job import Job


def run(job: Job) -> None:
    for split in SPLITS:
        paths = job.simulate(split)
        print(f"{split}: {len(paths)} trajectories in {paths[0].parent}")
