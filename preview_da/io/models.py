"""Trained models from weight files, which record how to rebuild their networks."""

from functools import partial
from typing import Any

import jax

from preview_da.assimilation.controller import Controller, Design
from preview_da.assimilation.stationary import Climate, Covariance, Covariances
from preview_da.basis import Basis
from preview_da.errors import InputError
from preview_da.generative.backbone import Forecasting, Scales
from preview_da.generative.flow import Flow, FlowDesign, init_flow
from preview_da.generative.forecaster import Forecaster
from preview_da.generative.given import Dynamics, Given
from preview_da.generative.window import WindowDesign, WindowModel, init_window_model
from preview_da.io.weights import SHIPPED, WeightFile, digest, weights_in
from preview_da.settings.training import Architecture
from preview_da.systems.base import System
from preview_da.systems.named import make_system


def _section(file: WeightFile, network: str, name: str) -> dict[str, Any]:
    return file.record["settings"][network][name]


def _shaped(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, "float32")


def _its_basis(file: WeightFile, system: System) -> Basis:
    """The modes that its arrays are in."""
    shape, wraps = system.domain.shape, file.record.get("modes") == "fourier"
    return Basis(shape, (True,) * len(shape)) if wraps else system.domain.basis


def load_forecaster(file: WeightFile, system: System) -> Any:
    """From a weight file of the kind "forecaster". The core "exact" gives a `Given`."""
    architecture = Architecture(**_section(file, "forecaster", "architecture"))
    stored = file.nested()
    if architecture.core == "exact":
        return Given.restored(stored, Dynamics.exact(system))
    scales = Scales(**stored["scales"])
    if scales.centre.shape != (len(system.domain.fields),):
        raise InputError(f"{file.path} holds the weights of another network")
    if architecture.core == "auto":
        core = "spectral" if "core" in stored["params"] else "persistence"
        architecture = architecture.changed({"core": core})
    return Forecaster(stored["params"], scales, system, architecture)


def load_controller(file: WeightFile, forecaster: Forecasting) -> Controller:
    """From a weight file of the kind "controller", which must be for this `forecaster`."""
    if file.record["settings"]["forecaster_hash"] != digest(forecaster):
        raise InputError(f"{file.path} was trained for another forecaster")
    return Controller(file.nested()["params"], Design(**_section(file, "controller", "design")))


def load_window_model(file: WeightFile, system: System) -> WindowModel:
    """From a weight file of the kind "window"."""
    design, basis = WindowDesign(**_section(file, "window", "design")), _its_basis(file, system)
    empty = partial(init_window_model, system=system, design=design, basis=basis)
    sample = _shaped(1, *system.domain.state_shape)
    return file.load(jax.eval_shape(empty, jax.random.key(0), sample=sample))


def load_flow(file: WeightFile, system: System) -> Flow:
    """From a weight file of the kind "flow"."""
    empty = partial(init_flow, system=system, design=FlowDesign(**_section(file, "flow", "design")))
    return file.load(jax.eval_shape(empty, jax.random.key(0)))


def _covariance(file: WeightFile, system: System, name: str) -> Covariance:
    stored = Covariance(file.nested()[name]["root"], _its_basis(file, system))
    return stored.expressed_in(system.domain.basis)


def load_covariances(file: WeightFile, system: System) -> Covariances:
    """From a weight file of the kind "covariance"."""
    return Covariances(*(_covariance(file, system, name) for name in Covariances._fields))


def load_climate(file: WeightFile, system: System) -> Climate:
    """From a weight file of the kind "climate"."""
    stored = file.nested()
    return Climate(stored["centre"], stored["deviation"], _covariance(file, system, "covariance"))


def shipped_flow(system: str, size: int | None = None) -> Flow:
    """For "kolmogorov", "stochastic_navier_stokes", "radio_sources", or "allen_cahn" by `size`."""
    for file in weights_in(SHIPPED, "flow"):
        settings = file.record["settings"]["system"]
        if settings["name"] == system and size in (None, settings["size"]):
            return load_flow(file, make_system(**settings))
    raise InputError(f"no flow is shipped for {system!r} with {size=}")


def shipped(
    system: str, hybrid: bool = False, general: bool = False
) -> tuple[Forecaster, Controller]:
    """The package's forecaster and controller for a system.

    That is "kolmogorov", "kuramoto_sivashinsky", "lorenz96" or "stochastic_navier_stokes".

    The `general` controller takes any observing network. Where it is the only one, it is returned
    either way.
    """
    for file in weights_in(SHIPPED, "forecaster"):
        settings = file.record["settings"]["system"]
        is_hybrid = _section(file, "forecaster", "architecture")["core"] == "solver"
        if settings["name"].split(":")[-1] == system and is_hybrid == hybrid:
            controllers = {
                _section(other, "controller", "design")["adaptive"]: other
                for other in weights_in(SHIPPED, "controller")
                if other.record["settings"]["forecaster_hash"] == file.record["hash"]
            }
            if chosen := controllers.get(general, next(iter(controllers.values()), None)):
                forecaster = load_forecaster(file, make_system(**settings))
                return forecaster, load_controller(chosen, forecaster)
    raise InputError(f"no weights are shipped for {system!r} with {hybrid=} and {general=}")
