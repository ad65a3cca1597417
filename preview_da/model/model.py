"""`Model`, and the two ways to get one: `train` and `load`.

Each method imports what it needs, so that a short run does not wait for the libraries of another.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from preview_da.errors import InputError
from preview_da.generative.backbone import Backbone
from preview_da.generative.sampler import Sampler
from preview_da.io.files import local_path, locked, output_path
from preview_da.io.formats import closing_files
from preview_da.io.weights import write_model
from preview_da.model.catalogue import open_stages, workdir_shelf
from preview_da.model.results import Destination
from preview_da.model.sources import Record, Source
from preview_da.model.stages import KINDS, Stages
from preview_da.settings.running import FEWER, TUNING, Drawing, Run, Trial
from preview_da.settings.training import FOR_RECORDS, RECORD_STAGES, Schedule, Settings
from preview_da.systems.base import System
from preview_da.transitions import Transition

if TYPE_CHECKING:
    from preview_da.model.assessment import Assessment
    from preview_da.model.evaluation import Evaluation
    from preview_da.model.flow_scores import FlowScores

Changes = Settings | Mapping[str, Any] | None


def _source(record: Any) -> Source:
    return record if isinstance(record, Source) else Record(record)


def _changed(settings: Settings, changes: Changes) -> Settings:
    return changes if isinstance(changes, Settings) else settings.changed(changes or {})


class Model:
    """A system, its trained weights, and all that can be done with them.

    Results are Datasets with the record's names, units, coordinates and order of dimensions. Given
    an `output`, they are written there a few frames at a time, and read back as they are used.
    Bad input raises `InputError`. Messages go to the logger "preview_da".
    """

    def __init__(self, stages: Stages) -> None:
        self.stages = stages

    @classmethod
    def of(
        cls,
        record: Any,
        settings: Changes = None,
        workdir: str | Path | None = None,
        forecaster: Transition | Sampler | None = None,
        progress: bool = False,
    ) -> Model:
        """A model that is yet to `train`, unless `workdir` or the package has weights that fit.

        The arguments are those of `preview_da.train`.
        """
        folder = None if workdir is None else local_path(workdir, "workdir")
        settings = _changed(FOR_RECORDS, settings)
        return cls(
            Stages(_source(record), settings, workdir_shelf(folder), folder, forecaster, progress)
        )

    def __repr__(self) -> str:
        domain = self.system.domain
        grid = ", ".join(
            f"{dim}: {size}" for dim, size in zip(domain.dims, domain.shape, strict=True)
        )
        return f"<preview_da.Model of {', '.join(domain.fields)} on ({grid})>"

    @property
    def system(self) -> System:
        """Its domain, and whatever else is known of it."""
        return self.stages.system

    @property
    def settings(self) -> Settings:
        """Those that trained it."""
        return self.stages.settings

    @property
    def backbone(self) -> Backbone:
        """Its forecaster, for the functional core."""
        return self.stages.forecaster().backbone(**self.settings.sampler.to_dict())

    def changed(self, settings: Changes) -> Model:
        """The same source and workdir under other settings. It keeps the weights that still fit."""
        return Model(replace(self.stages, settings=_changed(self.settings, settings)))

    def train(
        self,
        stages: Sequence[str] = RECORD_STAGES,
        reports: Any = None,
        *,
        trial: Trial = Trial(),  # noqa: B008
        checkpoint_every: int = Schedule.save_every,
        label: str = "",
        start: Model | None = None,
    ) -> Model:
        """Trains those of `stages` that it lacks, and returns itself.

        They are `forecaster`, `controller`, `covariance` (OI and 4D-Var, under the observations of
        `trial`), `window` (SDA and Joint AR), `flow` and its `calibration`. `reports` are past
        ones, from the time of the record. `label` is stored with the weights. `start` is the
        model that the setting `controller.start` names, if that is not a shipped one.
        """
        from preview_da.model.training import Trainer

        workdir = self.stages.workdir
        folder = workdir and workdir / "training"
        trainer = Trainer(
            self.stages, folder, trial, checkpoint_every, label, start.stages if start else None
        )
        with locked(workdir / ".lock") if workdir else nullcontext():
            trainer.train(stages, reports)
        return self

    def save(self, path: str | Path) -> None:
        """Writes one file, from which `load` needs nothing else."""
        files = {
            file.path.name: file
            for kind in KINDS
            for _, file in self.stages.available(kind)[: None if kind == "covariance" else 1][::-1]
        }
        if not any(
            file.record["kind"] in ("forecaster", "empirical", "flow") for file in files.values()
        ):
            raise InputError("this model has no weights to save: train it first")
        described = [] if self.stages.available("system") else self.stages.description()
        stages = [*files.values(), *described]
        private: dict[str, Any] = {"paths": []}  # The file may be shared.
        stages = [
            replace(x, record=x.record | private) if "paths" in x.record else x for x in stages
        ]
        write_model(output_path(path, self.stages.source.paths, "model file"), stages)

    def assimilate(
        self,
        reports: Any,
        initial: Any = None,
        *,
        method: str = Run.method,
        members: int = Run.members,
        lookahead: int | None = Run.lookahead,
        output: Destination = None,
        restart: Destination = None,
        table: Destination = None,
        figure: Destination = None,
        forcings: Any = None,
        **run: Any,
    ) -> xr.Dataset:
        """The whole state at every frame from the start to the last of `reports`.

        `reports` is a DataFrame, a Dataset, a path, or a list of them. `initial` is one frame, and
        without it the run starts cold. The file `restart` carries a run of cycles from call to
        call, and `table` is a CSV file that gets a row for each report. `figure` is a PNG file
        that gets a map of the most unusual frame. `forcings` holds those that the model was trained
        with, at every frame. `run` holds the other fields of `Run`: `seed`, `forecast_frames`,
        `withhold`, `lead`, `options` and `split_grid`.

        A run that loses the track raises `LostTrackError`, which holds the flagged `analysis`.
        """
        from preview_da.model.assimilation import Files, assimilate

        named: dict[str, Any] = {"method": method, "members": members, "lookahead": lookahead}
        files = Files(output, restart, table, figure)
        return assimilate(self.stages, _run(**named, **run), reports, initial, forcings, files)

    def forecast(
        self,
        initial: Any = None,
        frames: int = 1,
        *,
        members: int = Run.members,
        seed: int = Run.seed,
        count: int = Trial.count,
        forcings: Any = None,
        output: Destination = None,
    ) -> xr.Dataset:
        """The last frame of `initial`, such as an analysis, and `frames` frames after it.

        Each member of an ensemble continues, and more `members` than it has take them in turn.
        Without `initial`, it starts from the first frames of `count` test trajectories.
        """
        from preview_da.model.forecasting import forecast

        run = Run("none", members, seed, Trial(frames=frames).frames)
        return forecast(self.stages, run, initial, count, output, forcings)

    def _drawing(self, choices: Mapping[str, Any]) -> Drawing:
        return Drawing(calibrated=bool(self.stages.available("calibration"))).changed(choices)

    def draw(
        self,
        members: int = Run.members,
        *,
        seed: int = Run.seed,
        output: Destination = None,
        **choices: Any,
    ) -> xr.Dataset:
        """States from the flow. `choices` are the fields of `Drawing`."""
        from preview_da.model.drawing import draw_states

        return draw_states(self.stages, Run("none", members, seed), self._drawing(choices), output)

    def evaluate(self, trial: Trial = Trial(), **run: Any) -> Evaluation:  # noqa: B008
        """A twin experiment on test trajectories. `run` holds fields of `Run`."""
        from preview_da.model.evaluation import evaluate

        return evaluate(self.stages.for_testing(), _run(**run), trial)

    def assess(self, stations: int | None = None, seed: int = Run.seed) -> Assessment:
        """An honest table, from the held-out end of the record.

        It sets forecasts against climatology and persistence, and analyses from random `stations`
        against kriging and the tuned LETKF.
        """
        from preview_da.model.assessment import assess

        return assess(self.stages.for_testing(), stations, seed)

    def tune(self, method: str, trial: Trial = TUNING, **run: Any) -> dict[str, Any]:
        """Searches a baseline's options on validation data. The result's `best` holds them."""
        from preview_da.model.tuning import tune

        return tune(self.stages.for_testing(), _run(method=method, **run), trial)

    def compare(
        self,
        runs: Sequence[str | Run],
        trial: Trial = Trial(),  # noqa: B008
        fewer: Mapping[str, int] = FEWER,
    ) -> list[dict[str, Any]]:
        """Scores, time and memory of each method at each level of effort, on the same twin.

        A method in `fewer` takes only so many of the trajectories.
        """
        from preview_da.model.comparison import compare

        return compare(
            self.stages.for_testing(),
            [Run(x) if isinstance(x, str) else x for x in runs],
            trial,
            fewer,
        )

    def score_flow(self, trial: Trial = Trial(), seed: int = Run.seed) -> FlowScores:  # noqa: B008
        """True states, against which `run(choices)` of the result scores the flow's draws."""
        from preview_da.model.flow_scores import FlowScores

        return FlowScores(self.stages, trial, seed)

    def score_forecasts(
        self, count: int, members: int, seed: int = Run.seed
    ) -> tuple[list[dict], Any]:
        """Rows and a figure of one-step ensembles from `count` states, against the simulator's."""
        from preview_da.model.forecast_scores import score_forecasts

        return score_forecasts(self.stages, count, members, seed)


def _run(options: Mapping[str, Any] | None = None, **fields: Any) -> Run:
    return replace(Run().changed(fields), options=dict(options or {}))


@closing_files()
def train(
    record: Any,
    workdir: str | Path | None = None,
    *,
    forecaster: Transition | Sampler | None = None,
    reports: Any = None,
    settings: Changes = None,
    progress: bool = False,
) -> Model:
    """A model of `record`, for any observing network.

    record      a Dataset, a path or several. `Record` takes options, and `Simulation` a system
    workdir     keeps checkpoints and finished stages, so that the same call resumes
    forecaster  your own `(key, x) -> x_next` or `Sampler`, in place of a learned one. `x[*grid,
                field]` has the record's units and its order of dimensions and variables
    reports     past reports, from which each station's bias and error are learned
    settings    changes to `FOR_RECORDS`, such as {"controller.schedule.steps": 5000}
    progress    whether to draw progress bars
    """
    return Model.of(record, settings, workdir, forecaster, progress).train(reports=reports)


def load(
    name: str | Path, *, forecaster: Transition | Sampler | None = None, record: Any = None
) -> Model:
    """The model in a file or a workdir, or a shipped one such as "general".

    One that was trained with a `forecaster` needs the same again. `record` is needed only for a
    workdir of version 0.1, or as the `Simulation` of a system that brings code of its own.
    """
    source = None if record is None else _source(record)
    return Model(
        open_stages(local_path(name, "model") if "/" in str(name) else name, forecaster, source)
    )
