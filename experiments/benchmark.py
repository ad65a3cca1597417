"""--mode=benchmark: methods side by side on the same test trajectories, in one run."""

from typing import Any

from preview_da import flops, plots
from preview_da.io.files import write_figure, write_json, write_text
from preview_da.model.results import report_header
from preview_da.settings.running import Run

from .job import Job
from .printing import hardware
from .report import markdown


def _curves(rows: list[dict[str, Any]]) -> dict[str, list[tuple[float, float]]]:
    """Each method's seconds and first score, at each level of effort."""
    curves: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        if "scores" in row:
            point = row["seconds_a_trajectory"], next(iter(row["scores"].values()))["value"]
            curves.setdefault(row["method"], []).append(point)
    return curves


def run(job: Job) -> None:
    """The reports are written again after each task."""
    settings, model = job.config.benchmark, job.model
    runs = [Run(**job.run(name)) for name in settings.methods.split(",")]
    more = {"test": job.trial.to_dict(), "benchmark": settings.to_dict()}
    report: dict[str, Any] = report_header(model.stages, Run(**job.run()), **more)
    report["hardware"] = hardware()
    report |= {
        "frames": job.trial.frames,
        "matmul_rate": flops.matmul_rate(),
        "rows": [],
        "weights": {},
    }
    for task in settings.tasks.split(","):
        trial = job.trial.changed({"task": task, "count": settings.count}, "benchmark.")
        rows = model.compare(runs, trial, settings.fewer.to_dict())
        report["rows"] += rows
        report["weights"][task] = dict(model.stages.used)
        figure = plots.error_against_time(
            _curves(rows), f"{task}, forecaster {report['forecaster']}"
        )
        write_figure(job.workdir / f"benchmark-{task}.png", figure)
        write_json(job.workdir / "benchmark.json", report)
        write_text(job.workdir / "benchmark.md", markdown(report))
    print(markdown(report))
    print(f"Wrote benchmark.md, benchmark.json and a figure for each task in {job.workdir}")
