"""One-step forecasts against the simulator's own ensembles from the same states."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from preview_da import metrics, plots
from preview_da.basis import Basis
from preview_da.errors import InputError
from preview_da.model.stages import Stages
from preview_da.parallel import Repeated
from preview_da.transitions import rollout

DIFFUSIONS = {"sigma": "SDE with σ", "optimal": "SDE with g^F", "none": "ODE, Gaussian base"}


def _row(ours: np.ndarray, theirs: np.ndarray, basis: Basis) -> dict[str, Any]:
    """Both are `[member, state, *grid, field]`."""
    variances = [x.var(0, ddof=1).mean() for x in (ours, theirs)]
    square = np.mean((ours.mean(0) - theirs.mean(0)) ** 2) - sum(variances) / len(ours)
    spectra = (metrics.spectrum(x, basis)[: ours.shape[2] // 2 + 1] for x in (ours, theirs))
    totals = ((x.reshape(*x.shape[:2], -1) ** 2).mean(-1).ravel() for x in (theirs, ours))
    return {
        "mean_error": float(max(square, 0) ** 0.5),
        "spread": float(variances[0] / variances[1]) ** 0.5,
        "crps": float(np.mean([metrics.crps(ours, member).mean() for member in theirs[:8]])),
        "spectrum_error": metrics.band_errors(*spectra)["all"],
        "enstrophy_kl": metrics.kl_divergence(*totals),
    }


def score_forecasts(
    stages: Stages, count: int, size: int, seed: int
) -> tuple[list[dict[str, Any]], Any]:
    """See `Model.score_forecasts`."""
    simulator, basis = stages.system.simulator, stages.system.domain.basis
    if simulator is None:
        raise InputError("comparing forecasts needs a simulator")
    forecaster, root = stages.forecaster(), jax.random.key(seed)
    keys = jax.random.split(jax.random.fold_in(root, 2**31), 5)

    def settled(key: Array) -> Array:
        return rollout(key, simulator.transition, simulator.initial(key), simulator.spin_up)[-1]

    def forecast(diffusion: str, key: Array, x: Array, forecaster: Any) -> Array:
        sampling = stages.settings.sampler.to_dict() | {"diffusion": diffusion}
        return forecaster.backbone(**sampling).stochastic(key, simulator.coarsen(x))

    def ensembles(program: Repeated, key: Array, *more: Any) -> tuple[np.ndarray, float]:
        starts = zip(jax.random.split(key, len(first)), first, strict=True)
        members, seconds = zip(*(program(key, size, x, *more) for key, x in starts), strict=True)
        return np.stack(members, 1), sum(seconds)

    first, _ = Repeated(settled)(keys[0], count)
    simulate = Repeated(lambda key, x: simulator.coarsen(simulator.transition(key, x)))
    truth, simulated = ensembles(simulate, keys[1])
    runs = {"second simulator ensemble": ensembles(simulate, keys[2])}
    for diffusion, name in DIFFUSIONS.items():
        runs[name] = ensembles(Repeated(partial(forecast, diffusion)), keys[3], forecaster)
    rows = [
        {"forecast": name, **_row(members, truth, basis), "speed": simulated / seconds}
        for name, (members, seconds) in runs.items()
    ]
    climate = np.concatenate([x[:] for x in stages.trajectories("validation")])
    chosen = np.random.default_rng(0).integers(len(climate), size=truth.shape[:2])
    rows.append({"forecast": "climatology", **_row(climate[chosen], truth, basis)})
    start = forecaster.backbone().sampler.prepare(simulator.coarsen(first[0])).state
    shown = {"simulator": truth[:, 0], "ours": runs[DIFFUSIONS["optimal"]][0][:, 0]}
    return rows, plots.ensembles(stages.system, np.asarray(start), shown)
