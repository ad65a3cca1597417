"""--mode=train: data, then each network that `config.train` names, then `evaluate`."""

from preview_da.io.files import locked, output_path
from preview_da.settings.running import Run

from . import modes
from .job import Job, paths_in


def run(job: Job, observations: list[str] | None = None, output: str | None = None) -> None:
    """`observations` are past reports, and `output` is a model file."""
    config, model = job.config, job.model
    Run(**job.run())  # A mistake in the evaluation's settings should not wait for the training.
    reports = paths_in(observations) if observations else None
    path = None if output is None else output_path(output, model.stages.source.paths, "model file")
    stages = config.train.split(",") if config.train else []
    stages += ["calibration"] * ("flow" in stages and config.calibrated)
    start = Job(config.controller.start, [], job.workdir).model if config.controller.start else None
    options = {"trial": job.trial, "checkpoint_every": config.checkpoint_every}
    model.train(stages, reports, **options, label=job.name, start=start)
    if path:
        model.save(path)
    with locked(job.workdir / ".lock"):
        modes.runner(config.experiment, "evaluate")(job)
