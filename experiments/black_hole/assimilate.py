"""--mode=assimilate: from files of visibilities to posterior images."""

from pathlib import Path

from preview_da.applications.imaging.reader import compact, read_visibilities
from preview_da.errors import InputError

from ..job import Job
from ..outputs import check_output
from .imaging import posterior
from .output import write


def run(
    job: Job, observations: Path | None = None, output: Path | None = None, **more: Path
) -> None:
    if more:
        raise InputError(f"imaging takes no --{next(iter(more))}")
    if observations is None:
        raise InputError("--observations=A.csv[,B.csv] is missing")
    names = [observations] if observations.is_file() else str(observations).split(",")
    paths = [Path(name) for name in names]
    output = check_output(output, *paths)
    figure = check_output(output.with_name(f"{output.stem}.png"), output, *paths)
    data, flux = compact(read_visibilities(paths), job.config.imaging.flux)
    write(job, posterior(job, data, flux), output, figure)
