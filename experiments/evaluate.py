"""--mode=evaluate: a twin experiment on freshly simulated or held-out trajectories."""

import shutil
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from preview_da import metrics, plots
from preview_da.io.files import atomic, write_json

from .job import Job
from .methods import make_method
from .outputs import report_header, save_figure, score_text, table, write_run

LABELS = {"control": "controlled", "none": "uncontrolled"}


def _forecast_skill(job: Job, error: np.ndarray) -> dict[str, list[float]]:
    """Each view's RMSD at the leads 1, 2, … of `error[sample, lead, ...]`."""
    views = metrics.view_errors(error.swapaxes(0, 1), job.system)
    return {f"{name}_rmsd": metrics.rmsd(values, kept=1).tolist() for name, values in views.items()}


def run(job: Job) -> None:
    config, domain, rng = job.config, job.system.domain, np.random.default_rng(0)
    pattern = job.observe(np.zeros((min(config.test.frames, 64), *domain.state_shape)), rng)
    methods = {name: make_method(job, name, [pattern]) for name in (config.method, "none")}
    first, truth, seen = job.twin("test", config.test.count, config.test.frames)
    frames = truth.shape[1] - config.forecast_frames
    results = {name: run(config.seed, first, seen, config.members) for name, run in methods.items()}
    scores = {
        name: metrics.scores(result.states[:, :, :frames], truth[:, :frames], job.system)
        for name, result in results.items()
    }
    means = {LABELS.get(name, name): result.states.mean(1) for name, result in results.items()}

    times = domain.interval * np.arange(truth.shape[1] + 1)
    write_run(job, job.workdir / "analysis.nc", first, iter([results[config.method]]), times)
    save_figure(job.workdir / "figure.png", plots.comparison(job.system, seen[0], truth, means))
    if config.animation:
        runs = {"truth": truth[0]} | {name: states[0] for name, states in means.items()}
        with TemporaryDirectory() as folder, atomic(job.workdir / "animation.gif") as partial:
            named = f"{folder}/animation.gif"  # Matplotlib takes the format from the name.
            plots.animation(job.system, runs).save(named, "pillow", dpi=70)
            shutil.copyfile(named, partial)
    report: dict[str, Any] = report_header(job) | {"task": config.task, "scores": scores}
    report["sampling_seconds"] = {name: result.sampling_seconds for name, result in results.items()}
    if config.forecast_frames:
        analysis = results[config.method].states.mean(1)
        report["forecast"] = _forecast_skill(job, (analysis - truth)[:, frames:])
    write_json(job.workdir / "metrics.json", report)

    rows = [
        {"score": key} | {LABELS.get(name, name): score_text(scores[name][key]) for name in results}
        for key in scores["none"]
    ]
    seconds = {LABELS.get(name, name): f"{r.sampling_seconds:.2f}" for name, r in results.items()}
    print(f"\n{config.task}: {len(first)} trajectories of {frames} frames")
    print(f"forecaster: {job.forecaster_name}\n")
    print(table([*rows, {"score": "sampling_seconds"} | seconds]), end="\n\n")
    if skill := report.get("forecast"):
        leads = range(config.forecast_frames)
        rows = [
            {"lead": str(i + 1)} | {name: f"{x[i]:.3g}" for name, x in skill.items()} for i in leads
        ]
        print(table(rows), end="\n\n")
    print(f"Wrote metrics.json, figure.png and analysis.nc in {job.workdir}")
