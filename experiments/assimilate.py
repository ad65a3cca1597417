"""--mode=assimilate: from files of reports to a file of states."""

from .job import Job, paths_in
from .modes import required


def run(
    job: Job,
    observations: list[str] | None = None,
    initial_state: str | None = None,
    output: str | None = None,
    **files: str,
) -> None:
    """`files` are the restart file and the table of reports."""
    required(output=output, observations=observations)
    reports = paths_in(observations or [])
    job.model.assimilate(reports, initial_state, output=output, **files, **job.run()).close()  # type: ignore[arg-type]
