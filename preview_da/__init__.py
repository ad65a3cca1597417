"""Data assimilation in one forward pass.

    model = preview_da.train(record)
    analysis = model.assimilate(reports)
    scores = preview_da.verify(analysis, truth)

The functional core is here too. A name is imported when it is first used, and JAX with it.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from preview_da.model.model import Model, load, train
    from preview_da.model.verification import verify

_HOMES = {
    "model.model": ("Model", "load", "train"),
    "model.verification": ("verify",),
    "model.sources": ("Record", "Simulation"),
    "errors": ("DivergenceError", "InputError", "LostTrackError", "PreviewError"),
    "settings.running": ("Drawing", "Run", "Trial"),
    "settings.training": ("Curriculum", "Design", "Objective", "Schedule", "Settings"),
    "clock": ("Clock",),
    "geometry": ("Geometry",),
    "systems.base": ("Domain", "Simulator", "System", "trajectory"),
    "transitions": ("Transition", "rollout"),
    "generative.backbone": ("Backbone",),
    "generative.prior": ("Prior",),
    "generative.sampler": ("Control", "Level", "Sampler", "as_transition", "controlled", "draw"),
    "observations.stations": ("at_stations",),
    "observations.streams": ("Observations", "on_grid"),
    "observations.tasks": ("Task",),
    "assimilation.base": ("Assimilator", "assimilate", "free_forecast"),
    "assimilation.control": ("Memory", "Policy", "preview_control"),
    "assimilation.enkf": ("enkf",),
    "assimilation.ensemble": ("Ensemble",),
    "assimilation.letkf": ("letkf",),
    "assimilation.oi": ("optimal_interpolation",),
    "assimilation.operational": ("operational",),
    "assimilation.var4d": ("var4d",),
    "io.models": ("shipped", "shipped_flow"),
    "training.controller": ("train_controller",),
    "training.fit": ("fit",),
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = ["Model", "load", "train", "verify"]
__all__ += sorted(_MODULES.keys() - set(__all__))


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
