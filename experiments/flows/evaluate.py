"""--mode=evaluate: the flow's draws against fresh true states."""

from preview_da import plots
from preview_da.io.files import write_figure, write_json
from preview_da.model.results import report_header
from preview_da.settings.running import Run

from ..job import Job
from ..printing import formatted

LEGEND = (
    "low, middle, high and all are mean relative spectrum errors for k < N/16, up to 3N/16, up to "
    "N/2, and for every k. The row of other true states is the sampling floor."
)


def run(job: Job) -> None:
    """Prints the table, and writes it with a figure."""
    model, choice = job.model, job.drawing
    scores = model.score_flow(job.trial, job.config.seed)
    drawn = scores.run([choice])
    assert drawn is not None
    figure = plots.draws(model.system, {"truth": scores.truth, "drawn": drawn}, scores.spectra)
    write_figure(job.workdir / "figure.png", figure)
    header = report_header(
        model.stages, Run(**job.run()), test=job.trial.to_dict(), **choice.to_dict()
    )
    write_json(job.workdir / "metrics.json", header | {"rows": scores.rows})
    print(f"\n{formatted(scores.rows)}\n\n{LEGEND}")
    print(f"Wrote metrics.json and figure.png in {job.workdir}")
