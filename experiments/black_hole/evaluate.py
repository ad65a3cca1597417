"""--mode=evaluate: a twin experiment on a geometric source, seen by the nine-station array."""

from preview_da.applications.imaging.runs import twin_experiment
from preview_da.io.files import write_json
from preview_da.model.results import report_header
from preview_da.settings.running import Run

from ..job import Job
from ..printing import formatted
from . import arguments


def run(job: Job) -> None:
    """Prints the scores, and writes them with the images and a figure."""
    images, settings = (
        twin_experiment(job.model, folder=job.workdir, **arguments(job)),
        job.config.imaging,
    )
    scores = {name: value for name, value in images.attrs.items() if isinstance(value, float)}
    header = report_header(job.model.stages, Run(**job.run()), imaging=settings.to_dict())
    write_json(job.workdir / "metrics.json", header | {"scores": scores})
    print(formatted([{"score": name, settings.source: value} for name, value in scores.items()]))
