"""Searching a baseline's options on validation trajectories."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from preview_da import metrics
from preview_da.errors import DivergenceError, InputError
from preview_da.model.methods import make_method
from preview_da.model.results import report_header
from preview_da.model.stages import Stages
from preview_da.model.twin import Twin, twin
from preview_da.settings.running import Run, Trial

log = logging.getLogger("preview_da")
GAIN = 0.01  # A neighbour must be this much better, so that flat directions end.
RATIOS = {
    "oi": {"floor": 3.0},
    "enkf": {"half_width": 1.5, "inflation": 1.08, "floor": 3.0},
    "letkf": {"half_width": 1.5, "inflation": 1.08, "floor": 3.0},
    "4dvar": {"background_scale": 3.0, "floor": 3.0},
    "4dvar_strong": {"background_scale": 3.0},
    "tto": {"learning_rate": 2.0, "penalty": 4.0},
    "sda": {"gamma": 3.0, "tau": 2.0},
    "joint_ar": {"gamma": 3.0, "floor": 3.0},
    "pnp_dm": {"start": 2.0, "end": 2.0},
    "dps": {"gamma": 3.0, "floor": 3.0},
}


def search(
    error: Callable[[dict[str, float]], float], start: dict[str, float], ratios: dict[str, float]
) -> tuple[dict[str, float], list[dict[str, float]]]:
    """Walks a geometric grid until no neighbour is better. Returns the end, and every trial."""
    tried: dict[tuple[int, ...], dict[str, float]] = {}

    def settings(point: tuple[int, ...]) -> dict[str, float]:
        steps = zip(ratios.items(), point, strict=True)
        return {name: float(f"{start[name] * ratio**n:.3g}") for (name, ratio), n in steps}

    def at(point: tuple[int, ...]) -> float:
        if point not in tried:
            tried[point] = settings(point) | {"error": error(settings(point))}
            log.info(", ".join(f"{name} {value:.3g}" for name, value in tried[point].items()))
        return tried[point]["error"]

    best, previous = (0,) * len(ratios), None
    while best != previous:
        previous = best
        for axis in range(len(ratios)):
            for step in (1, -1):
                while True:
                    neighbour = (*best[:axis], best[axis] + step, *best[axis + 1 :])
                    if not at(best) * (1 - GAIN) > at(neighbour):
                        break
                    best = neighbour
    return settings(best), list(tried.values())


def tune(stages: Stages, run: Run, trial: Trial) -> dict[str, Any]:
    """See `Model.tune`."""
    if run.method not in RATIOS:
        raise InputError(f"only these methods have options to tune: {', '.join(RATIOS)}")
    cases = twin(stages, trial, run.seed, split="validation")
    header = report_header(stages, run, task=trial.task, tune=trial.to_dict())
    return header | {"task": trial.task} | best_options(stages, run, cases)


def best_options(stages: Stages, run: Run, cases: Twin) -> dict[str, Any]:
    """The `best` on `cases`, and all the `trials`."""
    first, truth, seen, _ = cases
    deviation = np.asarray(stages.climate().deviation) if stages.is_empirical else 1
    method = make_method(stages, run, seen, first)

    def error(options: dict[str, float]) -> float:
        method.options = method.options | options
        try:
            states = method(first, seen, run.members).states.mean(1)
        except DivergenceError:
            return np.inf
        return float(
            metrics.rmsd(np.asarray(stages.system.with_features((states - truth) / deviation)))
        )

    best, trials = search(error, dict(method.options), RATIOS[run.method])
    return {"best": best, "trials": trials}
