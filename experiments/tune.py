"""--mode=tune: searches a baseline's options on validation trajectories."""

from preview_da.io.files import write_json
from preview_da.model.network import forecaster_label

from .job import Job


def run(job: Job) -> None:
    """Prints the best as flags."""
    trial, method = job.trial.changed(job.config.tune.to_dict(), "tune."), job.config.method
    report = job.model.tune(trial=trial, **job.run())
    name = f"{forecaster_label(job.model.stages)}-{trial.label}-{method}.json"
    write_json(job.workdir / "tuning" / name, report)
    print(" ".join(f"--config.baselines.{method}.{key}={x}" for key, x in report["best"].items()))
