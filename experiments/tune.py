"""--mode=tune: searches a baseline's settings on validation trajectories."""

import logging
from collections.abc import Callable

import numpy as np

from preview_da import metrics
from preview_da.errors import DivergenceError, InputError
from preview_da.io.files import write_json

from .config import forecaster_label, task_label
from .job import Job
from .methods import make_method
from .outputs import REPORT_VERSION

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
            log.info("%s", tried[point])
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


def run(job: Job) -> None:
    config, name = job.config, job.config.method
    if name not in RATIOS:
        raise InputError(f"--mode=tune needs --config.method to be one of {', '.join(RATIOS)}")
    first, truth, seen = job.twin("validation", config.tune.count, config.tune.frames)
    method = make_method(job, name, seen)

    def error(settings: dict[str, float]) -> float:
        method.settings |= settings
        try:
            states = method(config.seed, first, seen, config.members).states.mean(1)
        except DivergenceError:
            return np.inf
        return float(metrics.rmsd(np.asarray(job.system.with_features(states - truth))))

    best, trials = search(error, dict(method.settings), RATIOS[name])
    report = {"format_version": REPORT_VERSION, "task": config.task, **job.provenance()}
    path = job.workdir / "tuning" / f"{forecaster_label(config)}-{task_label(config)}-{name}.json"
    write_json(path, report | {"best": best, "trials": trials})
    print(" ".join(f"--config.baselines.{name}.{key}={value}" for key, value in best.items()))
