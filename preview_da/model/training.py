"""Training a model stage by stage. Finished stages are reused, and an interrupted one resumes."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from preview_da import __version__
from preview_da.empirical.storage import static_fields
from preview_da.errors import InputError
from preview_da.generative.forecaster import resolved
from preview_da.generative.given import Dynamics
from preview_da.io import migrations, weights
from preview_da.io.observations import open_reports
from preview_da.model import choice
from preview_da.model.catalogue import open_stages
from preview_da.model.stages import Stages, probe
from preview_da.model.stations import learn_stations
from preview_da.model.twin import observe
from preview_da.parallel import wait_for_all
from preview_da.settings.running import Trial
from preview_da.settings.training import Schedule
from preview_da.training.calibration import spectral_gains
from preview_da.training.controller import train_controller
from preview_da.training.fit import Monitor
from preview_da.training.flow import train_flow
from preview_da.training.forecaster import train_forecaster
from preview_da.training.given import measure_forecaster
from preview_da.training.monitor import StageMonitor
from preview_da.training.statistics import estimate_climate, estimate_covariances
from preview_da.training.window import train_window_model

log = logging.getLogger("preview_da")
Monitors = Callable[[str, Schedule], Monitor | None]
# In the order in which they are trained.
STAGES = ("flow", "calibration", "forecaster", "covariance", "controller", "window")
MOST_EMPIRICAL = 2**18  # Values in a state. Beyond that, its modes would take several GB.


@dataclass
class Trainer:
    """Has a method for each of `STAGES`.

    Checkpoints go to `folder`, if there is one. `trial` is what the covariances are for, and
    `label` is noted with the weights, as the name of the config that trained them. `start` is the
    model that `controller.start` names, if `load` cannot find it by that name.
    """

    stages: Stages
    folder: Path | None
    trial: Trial
    checkpoint_every: int
    label: str
    start: Stages | None = None

    @cached_property
    def data(self) -> list:
        """The training trajectories."""
        return self.stages.trajectories("train")

    @cached_property
    def validation(self) -> list:
        """The validation trajectories."""
        return self.stages.trajectories("validation")

    def _schedule(self, schedule: Schedule) -> Schedule:
        return replace(schedule, save_every=self.checkpoint_every)

    def _folders(self, kind: str, settings: dict[str, Any]) -> list[Path]:
        """For a stage's checkpoints: this version's, and then those of earlier ones."""
        spellings = (settings, *migrations.earlier_settings(settings)) if self.folder else ()
        return [
            Path(self.folder or "", f"{kind}-{weights.fingerprint(each)}") for each in spellings
        ]

    def _is_begun(self, kind: str) -> bool:
        """Whether an earlier version left checkpoints of that stage."""
        return any(folder.exists() for folder in self._folders(kind, self.stages.wanted(kind))[1:])

    def _monitors(self, kind: str, settings: dict[str, Any]) -> Monitors:
        if not (folders := self._folders(kind, settings)):
            return lambda stage, schedule: None
        folder = next((each for each in folders if each.exists()), folders[0])
        progress = self.stages.progress
        return lambda stage, schedule: StageMonitor(folder / stage, schedule.steps, progress)

    def _shelve(self, file: weights.WeightFile) -> None:
        shelf = self.stages.own
        if shelf.folder:
            weights.write(file)
            wait_for_all()
        else:
            shelf.held = [other for other in shelf.held if other.path != file.path] + [file]
        self.stages.forget(file.record["kind"])

    def store(self, kind: str, settings: dict[str, Any], tree: Any, **notes: Any) -> None:
        """Puts `tree` on the model's own shelf."""
        path = Path(self.stages.own.folder or "", f"{kind}-{weights.fingerprint(settings)}.npz")
        notes |= {"version": __version__, "config": self.label}
        notes |= {"sampler": self.stages.settings.sampler.to_dict()}
        self._shelve(weights.pack(path, tree, kind, settings, **notes))

    def _produce(self, kind: str, train: Callable[[Monitors], Any], **more: Any) -> None:
        settings = self.stages.wanted(kind, **more)
        if any(not file.differences(settings) for file in self.stages.own.files(kind)):
            return log.info("%s: already trained", kind)
        start = time.perf_counter()
        trained = train(self._monitors(kind, settings))
        self.store(kind, settings, trained, training_seconds=round(time.perf_counter() - start))

    def _learned_forecaster(self, monitors: Monitors) -> Any:
        section = self.stages.settings.forecaster
        if section.architecture.core == "exact":
            dynamics = Dynamics.exact(self.stages.system)
            dynamics.check()
            return measure_forecaster(dynamics, self.data)
        steps = {name: x for name, x in vars(section).items() if isinstance(x, Schedule)}
        recipe = replace(section, **{name: self._schedule(x) for name, x in steps.items()})  # type: ignore[arg-type]
        inputs, architecture = (self.data, self.validation, monitors), section.architecture
        folders = self._folders("forecaster", self.stages.wanted("forecaster"))
        if any((folder / "core").exists() for folder in folders):  # It resumes what was chosen.
            architecture = replace(architecture, core="spectral")
        return train_forecaster(self.stages.system, architecture, recipe, *inputs)

    def _given_forecaster(self) -> None:
        stages, x = self.stages, np.asarray(self.data[0][:1][0])
        if stages.fitting("forecaster"):
            return log.info("forecaster: already measured")
        given = measure_forecaster(stages.dynamics, self.data)
        sample = {"x": x, "change": probe(stages.dynamics, x)}
        settings = stages.identity | {"forecaster": {"given": weights.digest(sample)}}
        self.store(
            "forecaster",
            settings,
            {"given": given, "probe": sample},
            known_as=weights.digest(given),
        )

    def _may_be_empirical(self) -> bool:
        """Not where the spectral core applies, or where the other forecaster is under way."""
        stages, architecture = self.stages, self.stages.settings.forecaster.architecture
        if stages.system.domain.forcings and architecture.core not in ("auto", "empirical"):
            raise InputError("forcings need the core 'auto' or 'empirical'")
        if architecture.core == "empirical" or stages.system.domain.forcings:
            return True
        is_open = (
            architecture.core == "auto" and resolved(architecture, stages.system).core != "spectral"
        )
        begun = stages.fitting("forecaster") or self._is_begun("forecaster")
        is_small = np.prod(stages.system.domain.state_shape) <= MOST_EMPIRICAL
        return bool(is_open and is_small and stages.is_record and not begun)

    def _choose_forecaster(self) -> None:
        """Stores the one that forecasts the validation data better. See `choice`."""
        stages, start = self.stages, time.perf_counter()
        held_out = choice.fit(stages, "train")
        if stages.settings.forecaster.architecture.core == "auto" and choice.is_predictable(
            stages, held_out
        ):
            settings = stages.wanted("forecaster")
            learned = self._learned_forecaster(self._monitors("forecaster", settings))
            if choice.is_clearly_better(stages, learned, held_out):
                return self.store("forecaster", settings, learned)
        for kind, model in {"held_out": held_out, "empirical": choice.fit(stages)}.items():
            notes = static_fields(model) | {"training_seconds": round(time.perf_counter() - start)}
            self.store(kind, stages.wanted(kind), model, **notes)

    def forecaster(self) -> None:
        """The forecaster, or the measurement of the user's, and the climate."""
        if self.stages.step is not None:
            self._given_forecaster()
        elif self.stages.is_empirical:
            log.info("forecaster: already trained")
        elif self._may_be_empirical():
            self._choose_forecaster()
        else:
            self._produce("forecaster", self._learned_forecaster)
        self._produce(
            "climate", lambda _: estimate_climate(self.data, self.stages.system.domain.basis)
        )

    def _controller(self, monitors: Monitors) -> Any:
        stages, section, start = self.stages, self.stages.settings.controller, None
        if section.start:
            start = (self.start or open_stages(section.start)).controller()
            if start.design != section.design:
                raise InputError(f"the controller of {section.start} has another design")
        schedule = self._schedule(section.schedule)
        return train_controller(
            stages.forecaster(),
            section.design,
            section.objective,
            section.curriculum,
            schedule,
            self.data,
            self.validation,
            **stages.settings.sampler.to_dict(),
            monitor=monitors("controller", schedule),
            start=start,
            whole=self._is_begun("controller"),
        )

    def controller(self) -> None:
        """For the forecaster that fits the settings."""
        self._produce("controller", self._controller)

    def _prior(self, kind: str, train: Callable[..., Any]) -> None:
        section = getattr(self.stages.settings, kind)
        schedule = self._schedule(section.schedule)

        def trained(monitors: Monitors) -> Any:
            inputs = self.data, self.validation, section.seed, monitors(kind, schedule)
            return train(self.stages.system, section.design, schedule, *inputs)

        self._produce(kind, trained)

    def window(self) -> None:
        """The prior of SDA and Joint AR."""
        self._prior("window", train_window_model)

    def flow(self) -> None:
        """The prior of single states."""
        self._prior("flow", train_flow)

    def calibration(self) -> None:
        """The flow's spectral gains."""
        self._produce("calibration", lambda _: spectral_gains(self.stages.flow()))

    def covariance(self) -> None:
        """The errors of OI and 4D-Var under the trial's observations."""
        seen = partial(observe, self.stages.system, self.trial, rng=np.random.default_rng(0))

        def estimated(_: Monitors) -> Any:
            return estimate_covariances(self.stages.forecaster(), seen, self.data)

        self._produce("covariance", estimated, task=self.trial.label)

    def train(self, names: Sequence[str], reports: Any = None) -> None:
        """Those of `STAGES` that are among `names`, and the stations of past `reports`."""
        if unknown := set(names) - set(STAGES):
            raise InputError(f"cannot train {min(unknown)!r}: choose from {', '.join(STAGES)}")
        if reports is not None:
            open_reports(reports, self.stages.system.domain)  # A bad file stops it before training.
        for file in self.stages.description():
            self._shelve(file)
        for name in STAGES:
            needless = name in ("covariance", "controller") and self.stages.is_empirical
            if name in names and not needless:
                getattr(self, name)()
        if reports is not None:
            self.store("stations", self.stages.identity, learn_stations(self.stages, reports))
