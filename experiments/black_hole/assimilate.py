"""--mode=assimilate: from files of visibilities to posterior images."""

from preview_da.applications.imaging.runs import image
from preview_da.errors import InputError

from ..job import Job, paths_in
from ..modes import required
from . import arguments


def run(
    job: Job, observations: list[str] | None = None, output: str | None = None, **more: str
) -> None:
    """The figure goes beside `output`."""
    if more:
        raise InputError(f"imaging takes no --{next(iter(more))}")
    required(observations=observations, output=output)
    image(job.model, paths_in(observations or []), output=output, **arguments(job))
