"""A twin experiment on freshly simulated or held-out trajectories, beside the free forecast."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from preview_da import metrics, plots
from preview_da.assimilation.runner import Result
from preview_da.errors import DivergenceError
from preview_da.io.files import atomic, write_figure, write_json
from preview_da.model import scope
from preview_da.model.methods import make_method, require_weights
from preview_da.model.results import Output, for_each_member, report_header
from preview_da.model.stages import Stages
from preview_da.model.twin import Twin, observe, twin
from preview_da.settings.running import Run, Trial

log = logging.getLogger("preview_da")
LABELS = {"control": "controlled", "none": "uncontrolled"}
PATTERN_FRAMES = 64  # Of the trial's observations, by which they are checked before simulating.


@dataclass(frozen=True)
class Evaluation:
    """The `results` of each method on the `twin`, and the `report` of their scores."""

    stages: Stages
    run: Run
    twin: Twin
    results: dict[str, Result]
    report: dict[str, Any]

    def write(self, folder: str | Path, animation: bool = False) -> None:
        """`metrics.json`, `figure.png`, `analysis.nc`, and perhaps `animation.gif`."""
        folder, system, (first, truth, seen, starts) = Path(folder), self.stages.system, self.twin
        means = {LABELS.get(name, name): x.states.mean(1) for name, x in self.results.items()}
        times = starts[0] + system.domain.interval * np.arange(truth.shape[1] + 1)
        first, chunks = (
            for_each_member(first[..., : truth.shape[-1]], self.run.members),
            iter([self.results[self.run.method]]),
        )
        Output(self.stages, folder / "analysis.nc").write(self.run, first, chunks, times)
        write_figure(
            folder / "figure.png", plots.comparison(system, seen[0], truth, means, times[1:])
        )
        write_json(folder / "metrics.json", self.report)
        if animation:
            runs = {"truth": truth[0]} | {name: states[0] for name, states in means.items()}
            with TemporaryDirectory() as scratch, atomic(folder / "animation.gif") as partial:
                named = f"{scratch}/animation.gif"  # Matplotlib takes the format from the name.
                plots.animation(system, runs).save(named, "pillow", dpi=70)
                shutil.copyfile(named, partial)


def _forecast_skill(stages: Stages, error: np.ndarray) -> dict[str, list[float]]:
    """Each view's RMSD at the leads 1, 2, … of `error[sample, lead, ...]`."""
    views = metrics.view_errors(error.swapaxes(0, 1), stages.system)
    return {f"{name}_rmsd": metrics.rmsd(values, kept=1).tolist() for name, values in views.items()}


def evaluate(stages: Stages, run: Run, trial: Trial) -> Evaluation:
    """See `Model.evaluate`."""
    system = stages.system
    require_weights(stages, run)
    if run.method == "control":
        blank = np.zeros((min(trial.frames, PATTERN_FRAMES), *system.domain.state_shape))
        scope.check(stages, run, [observe(system, trial, blank, np.random.default_rng(0))])
    first, truth, seen, _ = cases = twin(stages, trial, run.seed, run.forecast_frames)

    def result(run: Run) -> Result:
        return make_method(stages, run, seen, first)(first, seen, run.members)

    results = {run.method: result(run)}
    if run.method != "none":
        try:
            results["none"] = result(replace(run, method="none", options={}))
        except DivergenceError as cause:
            log.warning("the uncontrolled run is left out, since %s", cause)
    frames = truth.shape[1] - run.forecast_frames
    report = report_header(stages, run, task=trial.task, test=trial.to_dict()) | {
        "task": trial.task
    }
    report["scores"] = {
        name: metrics.scores(each.states[:, :, :frames], truth[:, :frames], system)
        for name, each in results.items()
    }
    report["sampling_seconds"] = {name: each.sampling_seconds for name, each in results.items()}
    if run.forecast_frames:
        error = results[run.method].states.mean(1) - truth
        report["forecast"] = _forecast_skill(stages, error[:, frames:])
    return Evaluation(stages, run, cases, results, report)
