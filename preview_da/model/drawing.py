"""Draws from a model's flow, under its noise, schedule and integrator."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from preview_da.errors import DivergenceError, InputError
from preview_da.generative import interpolants, schedules
from preview_da.generative.lipschitz import minimise_lipschitz
from preview_da.generative.noise import noise_power, stiffness
from preview_da.generative.prior import Prior, exact
from preview_da.generative.sampler import draw
from preview_da.model.results import Destination, Output, provenance
from preview_da.model.stages import Stages
from preview_da.parallel import Repeated
from preview_da.settings.running import Drawing, Run

INTEGRATORS = ("exponential", "rk4", "sde")
CALLS = 4  # Of the network in one step.
STAND_IN = Drawing(steps=32, calibrated=False)  # Draws in place of data, to fit a schedule on.


@dataclass
class Drawer:
    """Compiles each integrator once, for all noises and scalar schedules."""

    stages: Stages
    seed: int

    def __post_init__(self) -> None:
        self.flow = None if self.stages.system.law else self.stages.flow()
        self.programs = {name: Repeated(partial(self._draw, name)) for name in INTEGRATORS}

    def prior(self, flow: Any) -> Prior:
        """The system's closed form if it has one, and otherwise the flow's."""
        system = self.stages.system
        return exact(system.domain.basis, system.law) if system.law else flow.prior()

    def _draw(
        self, integrator: str, key: Array, flow: Any, noise: Array, grid: Array, gain: Array
    ) -> Array:
        if integrator == "sde":
            sampler = interpolants.sde(self.prior(flow), noise, grid)
        else:
            sampler = interpolants.ode(self.prior(flow), noise, grid, integrator == "exponential")
        state = draw(key, sampler, None)[0]
        return flow.calibrated(gain, state) if flow else state

    def noise(self, kind: str) -> Array:
        """The variance of each mode of that noise."""
        noise = noise_power(self.prior(self.flow), kind)
        if self.flow and kind not in self.flow.design.noises.split(","):
            raise InputError(f"this flow was trained only for the noise {self.flow.design.noises}")
        return noise

    def schedule(self, name: str, noise: Array) -> schedules.Schedule:
        """By one of the names that `Drawing` takes."""
        prior, law = self.prior(self.flow), self.stages.system.law
        if name == "linear":
            return schedules.linear
        if name == "min_lipschitz":
            return schedules.min_lipschitz(stiffness(prior, noise))
        if name == "per_wavenumber":
            if self.flow and not self.flow.design.per_wavenumber:
                raise InputError(
                    "this schedule needs a flow trained with flow.design.per_wavenumber"
                )
            return schedules.min_lipschitz(noise / prior.power)
        if name == "mixture":
            if law is None or law.offset is None:
                raise InputError(
                    "the schedule 'mixture' is for the Gaussian mixture: try 'numerical'"
                )
            return schedules.mixture_optimum(float(np.linalg.norm(law.offset)))
        states = self(STAND_IN, 64 if law else 4)
        ratio = float(stiffness(prior, noise))
        return minimise_lipschitz(jax.random.key(0), prior, noise, jnp.array(states), ratio)

    def __call__(self, choice: Drawing, count: int) -> np.ndarray:
        """`count` states. It leaves the time that they took in `seconds`."""
        noise, steps = self.noise(choice.noise), choice.steps
        steps *= CALLS if choice.integrator == "sde" else 1
        grid = schedules.induced_grid(self.schedule(choice.schedule, noise), steps)
        program = self.programs[choice.integrator]
        gain = np.ones(noise.shape, "float32")
        if self.flow and choice.calibrated:
            gain = self.stages.calibration()[choice.noise]
        states, self.seconds = program(self.seed, count, self.flow, noise, grid, gain)
        if not np.isfinite(states).all():
            raise DivergenceError(f"the flow's draws are not finite with {choice}: take more steps")
        return states

    def untransported(self, kind: str, count: int) -> np.ndarray:
        """The noise itself, in the units of states."""
        prior = self.prior(self.flow)
        program = Repeated(lambda key, noise: prior.state(jnp.sqrt(noise) * prior.white(key)))
        return program(self.seed, count, self.noise(kind))[0]


def draw_states(stages: Stages, run: Run, choice: Drawing, output: Destination) -> xr.Dataset:
    """See `Model.draw`."""
    written, drawer = Output(stages, output), Drawer(stages, run.seed)
    states = drawer(choice, run.members)
    with written.open([0.0], 1, run.members) as (append, rest):
        append(states[None, :, None])
        rest.attrs |= provenance(stages, run, **choice.to_dict())
        rest.attrs["sampling_seconds"] = drawer.seconds
    return written.dataset()
