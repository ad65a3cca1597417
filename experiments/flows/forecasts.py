"""One-step forecasts against the simulator's own ensembles from the same states."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from preview_da import metrics, plots
from preview_da.errors import InputError
from preview_da.generative.sampler import as_transition
from preview_da.parallel import Repeated
from preview_da.transitions import rollout

from .. import models
from ..job import Job
from ..outputs import score_text

DIFFUSIONS = {"sigma": "SDE with σ", "optimal": "SDE with g^F", "none": "ODE, Gaussian base"}


def legend(job: Job) -> str:
    settings = job.config.benchmark
    return (
        f"{settings.members} members from each of {settings.count} states, against as many of the "
        f"simulator's. A forecast takes {job.config.sampler.steps} calls of the denoiser. "
        "mean_error is the RMS error of the conditional mean, less its sampling error. spread is a "
        "multiple of the simulator's. crps is against each of its members. enstrophy_kl compares "
        "kernel estimates of the total enstrophy's density, with a bootstrap error. The second "
        "simulator ensemble is the sampling floor. speed is a multiple of the simulator's."
    )


def _row(ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """Both are `[member, state, *grid, field]`."""
    ndim, variances = ours.ndim - 3, [x.var(0, ddof=1).mean() for x in (ours, theirs)]
    square = np.mean((ours.mean(0) - theirs.mean(0)) ** 2) - sum(variances) / len(ours)
    spectra = (metrics.spectrum(x, ndim)[: ours.shape[2] // 2 + 1] for x in (ours, theirs))
    totals = ((x.reshape(*x.shape[:2], -1) ** 2).mean(-1).ravel() for x in (theirs, ours))
    return {
        "mean_error": float(max(square, 0) ** 0.5),
        "spread": float(variances[0] / variances[1]) ** 0.5,
        "crps": float(np.mean([metrics.crps(ours, member).mean() for member in theirs[:8]])),
        "spectrum_error": metrics.band_errors(*spectra)["all"],
        "enstrophy_kl": score_text(metrics.kl_divergence(*totals)),
    }


def compare(job: Job) -> tuple[list[dict[str, Any]], Any]:
    simulator, settings = job.system.simulator, job.config.benchmark
    if simulator is None:
        raise InputError("comparing forecasts needs a simulator")
    forecaster, root = models.forecaster(job), jax.random.key(job.config.seed)
    keys = jax.random.split(jax.random.fold_in(root, 2**31), 5)

    def settled(key: Array) -> Array:
        return rollout(key, simulator.transition, simulator.initial(key), simulator.spin_up)[-1]

    def forecast(diffusion: str, key: Array, x: Array, forecaster: Any) -> Array:
        sampler = forecaster.sampler(**job.config.sampler.to_dict() | {"diffusion": diffusion})
        return as_transition(sampler)(key, simulator.coarsen(x))

    def ensembles(program: Repeated, key: Array, *more: Any) -> tuple[np.ndarray, float]:
        starts = zip(jax.random.split(key, len(first)), first, strict=True)
        members, seconds = zip(
            *(program(key, settings.members, x, *more) for key, x in starts), strict=True
        )
        return np.stack(members, 1), sum(seconds)

    first, _ = Repeated(settled)(keys[0], settings.count)
    simulate = Repeated(lambda key, x: simulator.coarsen(simulator.transition(key, x)))
    truth, simulated = ensembles(simulate, keys[1])
    runs = {"second simulator ensemble": ensembles(simulate, keys[2])}
    for diffusion, name in DIFFUSIONS.items():
        runs[name] = ensembles(Repeated(partial(forecast, diffusion)), keys[3], forecaster)
    rows = [
        {"forecast": name, **_row(members, truth), "speed": simulated / seconds}
        for name, (members, seconds) in runs.items()
    ]
    climate = np.concatenate([x[:] for x in job.trajectories("validation")])
    chosen = np.random.default_rng(0).integers(len(climate), size=truth.shape[:2])
    rows.append({"forecast": "climatology", **_row(climate[chosen], truth)})
    start = forecaster.known(simulator.coarsen(first[0]))
    shown = {"simulator": truth[:, 0], "ours": runs[DIFFUSIONS["optimal"]][0][:, 0]}
    return rows, plots.ensembles(job.system, np.asarray(start), shown)
