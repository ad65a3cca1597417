"""--mode=assimilate: from files of reports to a file of states."""

from pathlib import Path
from typing import Any

from .job import Job, paths_in
from .modes import required


def run(
    job: Job,
    observations: list[str] | None = None,
    initial_state: str | None = None,
    output: str | None = None,
    **files: str,
) -> None:
    """`files` are the restart, the table and the forcings. A record's model draws a map too."""
    required(output=output, observations=observations)
    model, path = job.model, Path(str(output))
    figure = path.with_name(f"{path.stem}.png")
    draws = job.model.stages.is_record and figure != path
    arguments: dict[str, Any] = {"output": output, "figure": figure if draws else None}
    arguments |= files | job.run()
    model.assimilate(paths_in(observations or []), initial_state, **arguments).close()
