"""--mode=evaluate: a twin experiment on freshly simulated or held-out trajectories."""

from preview_da.model.evaluation import LABELS

from .job import Job
from .printing import formatted


def run(job: Job) -> None:
    """Prints the scores, and writes them with the analysis and a figure."""
    evaluation = job.model.evaluate(job.trial, **job.run())
    evaluation.write(job.workdir, job.config.animation)
    report, (count, frames) = evaluation.report, evaluation.twin.truth.shape[:2]
    scores = {LABELS.get(name, name): each for name, each in report["scores"].items()}
    rows = [
        {"score": key} | {label: each[key] for label, each in scores.items()}
        for key in next(iter(scores.values()))
    ]
    seconds = {LABELS.get(name, name): f"{x:.2f}" for name, x in report["sampling_seconds"].items()}
    print(
        f"\n{report['task']}: {count} trajectories of {frames - job.config.forecast_frames} frames"
    )
    print(f"forecaster: {report['forecaster']}\n")
    print(formatted([*rows, {"score": "sampling_seconds"} | seconds]), end="\n\n")
    if skill := report.get("forecast"):
        leads = range(job.config.forecast_frames)
        rows = [{"lead": i + 1} | {name: x[i] for name, x in skill.items()} for i in leads]
        print(formatted(rows), end="\n\n")
    if job.config.assess and job.model.stages.is_record:
        assessment = job.model.assess(job.config.stations, job.config.seed)
        assessment.write(job.workdir)
        for title, rows in assessment.tables.items():
            print(title, formatted(rows), sep="\n\n", end="\n\n")
        print(f"Wrote assessment.json and assessment.png in {job.workdir}")
    print(f"Wrote metrics.json, figure.png and analysis.nc in {job.workdir}")
