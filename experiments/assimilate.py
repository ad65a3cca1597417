"""--mode=assimilate: from files of reports to a file of states."""

from pathlib import Path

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
    figure = (
        path.with_name(f"{path.stem}.png")
        if "periodic" in model.stages.identity["system"]
        else None
    )
    arguments = files | job.run() | {"output": output, "figure": None if figure == path else figure}
    model.assimilate(paths_in(observations or []), initial_state, **arguments).close()
