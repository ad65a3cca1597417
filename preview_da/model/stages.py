"""A model's trained stages, found by the settings that made them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from preview_da.assimilation.controller import Controller
from preview_da.assimilation.stationary import Climate
from preview_da.empirical.storage import load_empirical
from preview_da.errors import InputError, MissingWeightsError
from preview_da.generative.backbone import Forecasting
from preview_da.generative.flow import Flow
from preview_da.generative.given import Dynamics, Given
from preview_da.generative.window import WindowModel
from preview_da.io import models as stored
from preview_da.io.weights import SHIPPED, WeightFile, digest, fingerprint, pack, weights_in
from preview_da.model.sources import Request, Source, behaves_alike, identify
from preview_da.settings.training import Settings
from preview_da.systems.base import System

log = logging.getLogger("preview_da")
SHOWN_DIFFERENCES = 3
KINDS = (
    "system",
    "forecaster",
    "empirical",
    "climate",
    "covariance",
    "controller",
    "stations",
    "window",
    "flow",
    "calibration",
)
# The stage whose training makes each kind of weights, where the two names differ.
MADE_BY = {"climate": "forecaster", "calibration": "flow"}


@dataclass(eq=False)
class Shelf:
    """Weight files in a `folder`, and others that are `held` in memory. `name` is for the log."""

    name: str
    folder: Path | None = None
    held: list[WeightFile] = field(default_factory=list)

    def files(self, kind: str) -> list[WeightFile]:
        """Those of one kind."""
        on_disk = weights_in(self.folder, kind) if self.folder else []
        return on_disk + [file for file in self.held if file.record["kind"] == kind]


PACKAGE = Shelf("the package", SHIPPED)


def probe(dynamics: Dynamics, x: np.ndarray) -> np.ndarray:
    """What a user's forecaster makes of `x`, by which it is recognised."""
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(dynamics.draw)(jax.random.key(0), x)) - x


@jax.jit
def _encode(forecaster: Forecasting, x: jax.Array, numbers: jax.Array) -> jax.Array:
    return jax.vmap(forecaster.backbone().coding.encode)(x, numbers)


@jax.jit
def _extend(forecaster: Forecasting, states: jax.Array, x: jax.Array) -> jax.Array:
    return jax.vmap(forecaster.backbone().coding.extend)(states, x)


@dataclass
class Stages:
    """What a model is made of. Weights come from its `own` shelf first, then from the package.

    `step` is the user's own forecaster, if there is one. `used` records the files loaded so far.
    With `testing`, an empirical forecaster is the copy that saw only the training split.
    """

    source: Source
    settings: Settings
    own: Shelf
    workdir: Path | None = None
    step: Any = None
    progress: bool = False
    testing: bool = False
    used: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    _loaded: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def system(self) -> System:
        """The source's."""
        return self.source.system

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The `system` and `data` under which all its weights are filed."""
        return identify(self.source, self.own.files("system"))

    @cached_property
    def dynamics(self) -> Dynamics:
        """The user's own forecaster."""
        dynamics = Dynamics(self.step, self.system)
        dynamics.check()
        return dynamics

    def description(self) -> list[WeightFile]:
        """What loading needs of the source: nothing if the package can make it by itself."""
        if self.source.evidence() is None:
            return []
        arrays, notes = self.source.described()
        path = Path(self.own.folder or "", f"system-{fingerprint(self.identity)}.npz")
        return [pack(path, arrays, "system", self.identity, **notes)]

    def request(self, split: str, **simulated: Any) -> Request:
        """For trajectories, which a simulator keeps in the workdir."""
        folder, edition = (
            self.workdir and self.workdir / "data",
            self.identity["data"].get("edition"),
        )
        return Request(split, folder, edition or "", self.progress, **simulated)

    def trajectories(self, split: str, **simulated: Any) -> list:
        """`simulated` may give the `size` and `seed` of a `Request`."""
        return self.source.trajectories(self.request(split, **simulated))

    def _recognised(self) -> dict[str, Any] | None:
        """The settings of the stage that was measured on the user's forecaster, if there is one."""
        for file in self.own.files("forecaster"):
            arrays, settings = file.arrays(), file.record["settings"]
            if "probe/x" in arrays and not file.differences(settings | self.identity):
                change = probe(self.dynamics, arrays["probe/x"])
                if behaves_alike(arrays["probe/change"], change):
                    return settings["forecaster"]
        return None

    def _forecaster_section(self) -> dict[str, Any]:
        if self.step is None:  # The empirical forecaster is a stage of its own kind.
            return {k: x for k, x in self.settings.forecaster.to_dict().items() if k != "empirical"}
        if "given" not in self._loaded and (recognised := self._recognised()):
            self._loaded["given"] = recognised
        return self._loaded.get("given", {"given": "another function"})

    def wanted(self, kind: str, **more: Any) -> dict[str, Any]:
        """All that decides the weights of `kind`."""
        sections: dict[str, Any] = {}
        if kind in ("forecaster", "covariance"):
            sections["forecaster"] = self._forecaster_section()
        if kind in ("empirical", "held_out"):
            core = {"architecture": {"core": self.settings.forecaster.architecture.core}}
            sections["forecaster"] = core | {
                "empirical": self.settings.forecaster.empirical.to_dict()
            }
        if kind == "controller":
            sections["controller"] = self.settings.controller.to_dict()
            sections["sampler"] = self.settings.sampler.to_dict()
            sections["forecaster_hash"] = digest(self.forecaster())
        if kind in ("flow", "calibration"):
            sections["flow"] = self.settings.flow.to_dict()
        if kind == "calibration":
            sections["flow_hash"] = digest(self.flow())
        if kind == "window":
            sections["window"] = self.settings.window.to_dict()
        return self.identity | sections | more

    def fitting(self, kind: str) -> list[tuple[Shelf, WeightFile]]:
        """The files of `kind` that fit, whatever `task` they are for."""
        wanted = self.wanted(kind)
        return [
            (shelf, file)
            for shelf in (self.own, PACKAGE)
            for file in shelf.files(kind)
            if all(text.startswith("task ") for text in file.differences(wanted))
        ]

    def available(self, kind: str) -> list[tuple[Shelf, WeightFile]]:
        """As `fitting`, but with none if a stage that `kind` rests on is missing."""
        try:
            return self.fitting(kind)
        except MissingWeightsError:
            return []

    def _missing(self, kind: str) -> MissingWeightsError:
        wanted, files = self.wanted(kind), self.own.files(kind) + PACKAGE.files(kind)
        found = min((file.differences(wanted) for file in files), key=len, default=[])
        more = len(found) - SHOWN_DIFFERENCES
        shown = "; ".join(found[:SHOWN_DIFFERENCES]) + f"; and {more} more" * (more > 0)
        error = MissingWeightsError(
            f"no {kind} weights fit these settings" + f" ({shown})" * bool(found)
        )
        error.stage = MADE_BY.get(kind, kind)
        return error

    def use(self, shelf: Shelf, file: WeightFile) -> WeightFile:
        """Notes and logs that the run uses `file`."""
        kind = file.record["kind"]
        used = {"file": file.path.name, "source": shelf.name, "hash": file.record["hash"]}
        if self.used.get(kind) != used:
            passed_over = shelf is PACKAGE and self.own.files(kind)
            aside = f" ({self.own.name}'s are for other settings)" if passed_over else ""
            log.info("%s weights: %s from %s%s", kind, file.path.name, shelf.name, aside)
        self.used[kind] = used
        return file

    def _load(self, kind: str, load: Callable[[WeightFile], Any]) -> Any:
        if kind not in self._loaded:
            if not (found := self.fitting(kind)):
                raise self._missing(kind)
            self._loaded[kind] = load(self.use(*found[0]))
        return self._loaded[kind]

    def forget(self, kind: str) -> None:
        """After its training, so that the new weights replace any that were loaded."""
        self._loaded.pop(kind, None)
        self._loaded.pop("is_empirical", None)

    def _given(self, file: WeightFile) -> Given:
        return Given.restored(file.nested()["given"], self.dynamics)

    def forecaster(self) -> Forecasting:
        """The project's own, or the user's."""
        if self.is_empirical:
            kind = "held_out" if self.testing else "empirical"
            return self._load(kind, lambda file: load_empirical(file, self.system))
        if self.step is None:
            return self._load("forecaster", lambda file: stored.load_forecaster(file, self.system))
        if "forecaster" not in self._loaded and not self.fitting("forecaster"):
            raise InputError("this model was trained for another forecaster than the one given")
        return self._load("forecaster", self._given)

    @property
    def is_record(self) -> bool:
        """Whether the model is of a user's data, and not of a simulation."""
        return "periodic" in self.identity["system"]

    @property
    def is_empirical(self) -> bool:
        """Whether training chose the empirical forecaster, whose filter needs no controller."""
        if "is_empirical" not in self._loaded:
            may_be = self.step is None and self.is_record
            self._loaded["is_empirical"] = may_be and bool(self.fitting("empirical"))
        return self._loaded["is_empirical"]

    def for_testing(self) -> Stages:
        """With weights that saw only the training split, and with the record's forcings."""
        if not self.is_empirical or self.testing:
            return self
        if not self.fitting("held_out"):
            raise InputError(
                "this model learned from its whole record: only its workdir can test it"
            )
        stages = replace(self, testing=True)
        stages.used = self.used
        span = self.source.spans()[0]
        return stages.forced(span.forcings, span.start) if span.forcings.shape[-1] else stages

    def forced(self, forcings: np.ndarray, time: float) -> Stages:
        """With `forcings[frame, *grid, forcing]` from the frame at `time` on."""
        stages, kind = replace(self), "held_out" if self.testing else "empirical"
        model: Any = self.forecaster()
        stages.used = self.used
        stages._loaded = self._loaded | {kind: model.forced(forcings, self.numbers(time))}
        return stages

    def numbers(self, times: Any) -> np.ndarray:
        """Of the frames at `times`, counted from the record's origin."""
        domain = self.system.domain
        return np.rint((np.asarray(times) - (domain.time_origin or 0)) / domain.interval).astype(
            "int32"
        )

    def encode(self, x: np.ndarray, times: Any) -> np.ndarray:
        """The forecaster's states for the frames `x[sample]`, which are at `times`."""
        if not self.is_empirical:
            return x
        return np.asarray(
            _encode(self.forecaster(), x, np.broadcast_to(self.numbers(times), len(x)))
        )

    def extend(self, states: np.ndarray, x: np.ndarray) -> np.ndarray:
        """`states[sample]`, moved on to the frames `x[sample]`."""
        return np.asarray(_extend(self.forecaster(), states, x)) if self.is_empirical else x

    def climate_at(self, time: float) -> Climate:
        """For that hour and season, if the model knows of them."""
        if not self.is_empirical:
            return self.climate()
        model: Any = self.forecaster()
        return model.climate_at(self.numbers(time))

    def controller(self) -> Controller:
        """For `forecaster`."""
        return self._load(
            "controller", lambda file: stored.load_controller(file, self.forecaster())
        )

    def climate(self) -> Climate:
        """Of the training data."""
        return self._load("climate", lambda file: stored.load_climate(file, self.system))

    def flow(self) -> Flow:
        """The prior of single states."""
        return self._load("flow", lambda file: stored.load_flow(file, self.system))

    def calibration(self) -> dict[str, Any]:
        """For each noise, the gains that give the flow's draws the data's spectrum."""
        return self._load("calibration", WeightFile.nested)

    def window(self) -> WindowModel:
        """The prior of SDA and Joint AR."""
        return self._load("window", lambda file: stored.load_window_model(file, self.system))
