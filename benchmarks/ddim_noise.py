"""Spectrum noise and the min-Lipschitz grid in the Kolmogorov DDIM, on the shipped mean forecast.

python -m benchmarks.ddim_noise WORKDIR
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.job import Job
from experiments.printing import table
from preview_da import metrics
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.controller import Design
from preview_da.assimilation.runner import Runner
from preview_da.generative.forecaster import Forecaster
from preview_da.generative.sampler import as_transition
from preview_da.model.stages import Stages
from preview_da.model.twin import twin
from preview_da.parallel import Repeated
from preview_da.settings.running import Trial
from preview_da.training.controller import Objective, train_controller
from preview_da.training.episodes import Curriculum
from preview_da.training.fit import Schedule, fit
from preview_da.training.forecaster import calibrate, denoiser_loss, with_spectrum
from preview_da.training.windows import windows

KEY = jax.random.key(0)


def coloured(model: Forecaster, data: list) -> Forecaster:
    """With a denoiser for spectrum noise, trained for as many steps as the shipped one."""
    architecture = replace(model.architecture, process="spectrum_ddim")
    model = with_spectrum(replace(model, architecture=architecture), data)
    start, batches = (
        {"denoiser": model.params["denoiser"]},
        windows(0, data, 2, 2, model.system.shifts),
    )
    params = fit(KEY, denoiser_loss, start, batches, Schedule(4000, 2, 0.01), model)
    return replace(model, params=model.params | params)


def scores(stages: Stages, model: Forecaster, stiffness: float, data: list) -> dict[str, Any]:
    first, truth, seen, _ = twin(stages, Trial(), 0)
    model = calibrate(KEY, model, np.stack([x[0] for x in data]), stiffness)
    draw = Repeated(lambda key, f, x: as_transition(f.sampler(stiffness=stiffness))(key, x))
    starts, ends = (truth[:, lag:-1:6].reshape(-1, *first.shape[1:]) for lag in (0, 1))
    draws = np.stack([draw(i, 4, model, x)[0] for i, x in enumerate(starts)], 1)
    means = np.asarray(jax.jit(lambda f, x: jax.lax.map(f.mean(), x))(model, starts))
    spectra = (metrics.spectrum(x - means, 2)[:33] for x in (draws, ends))
    training = Objective(), Curriculum(("masked_s4",)), Schedule(400, 1, 0.01), data, data
    controller = train_controller(model, Design(), *training, stiffness=stiffness)
    run = Runner(lambda w: preview_control(w[0].sampler(stiffness=stiffness), w[1].policy(w[0])))
    analysis = metrics.scores(run((model, controller), 0, first, seen).states, truth, stages.system)
    return {
        "one-step CRPS": f"{metrics.crps(draws, ends).mean():.5f}",
        "residual's spectrum error": f"{metrics.band_errors(*spectra)['all']:.2f}",
        "masked_s4": " / ".join(
            f"{analysis[v + '_rmsd']['value']:.4f}" for v in stages.system.views
        ),
    }


def main(workdir: str) -> None:
    stages = Job("masked_s4", [], Path(workdir)).model.stages
    white: Any = stages.forecaster()
    data = stages.trajectories("train")
    spectrum = coloured(white, data)
    power = spectrum.params["power"][:, stages.system.domain.basis.wavenumbers > 0]
    stiffness = float(1 / power.min())
    cases = {
        "white noise, equal steps": (white, 0.0),
        f"white noise, min-Lipschitz grid (M = {stiffness:.0f})": (white, stiffness),
        "spectrum noise, equal steps": (spectrum, 0.0),
    }
    print(table([{"DDIM": name, **scores(stages, *case, data)} for name, case in cases.items()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
