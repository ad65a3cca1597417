"""--mode=evaluate: the flow's draws against fresh true states."""

from preview_da import plots
from preview_da.io.files import write_json

from ..job import Job
from ..outputs import report_header, save_figure
from .drawing import Choice
from .scoring import LEGEND, Comparison, formatted


def run(job: Job) -> None:
    comparison = Comparison(job)
    states = comparison.run([Choice.of(job)])
    assert states is not None
    rows = {"truth": comparison.truth, "drawn": states}
    save_figure(job.workdir / "figure.png", plots.draws(job.system, rows, comparison.spectra))
    write_json(job.workdir / "metrics.json", report_header(job) | {"rows": comparison.rows})
    print(f"\n{formatted(comparison.rows)}\n\n{LEGEND}")
    print(f"Wrote metrics.json and figure.png in {job.workdir}")
