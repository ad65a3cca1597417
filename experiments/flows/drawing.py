"""Draws from a config's flow, under its noise, schedule and integrator."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.errors import DivergenceError, InputError
from preview_da.generative import interpolants, schedules
from preview_da.generative.lipschitz import minimise_lipschitz
from preview_da.generative.noise import noise_power, stiffness
from preview_da.generative.prior import Prior, exact
from preview_da.generative.sampler import draw
from preview_da.parallel import Repeated

from .. import models
from ..job import Job

SCHEDULES = ("linear", "min_lipschitz", "per_wavenumber", "mixture", "numerical")
INTEGRATORS = ("exponential", "rk4", "sde")
CALLS = 4  # Of the network in one step.


class Choice(NamedTuple):
    noise: str
    schedule: str
    integrator: str
    steps: int
    calibrated: bool = False

    @classmethod
    def of(cls, job: Job) -> "Choice":
        config = job.config
        names = config.noise, config.schedule, config.integrator
        return cls(*names, config.sampler.steps, config.calibrated and not job.system.law)

    def __str__(self) -> str:
        text = f"{self.noise} noise, {self.schedule}, {self.steps} {self.integrator} steps"
        return text + ", calibrated" * self.calibrated


@dataclass
class Drawer:
    """Compiles each integrator once, for all noises and scalar schedules."""

    job: Job

    def __post_init__(self) -> None:
        self.flow = None if self.job.system.law else models.flow(self.job)
        self.programs = {name: Repeated(partial(self._draw, name)) for name in INTEGRATORS}

    def prior(self, flow: Any) -> Prior:
        system = self.job.system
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
        noise = noise_power(self.prior(self.flow), kind)
        if self.flow and kind not in self.flow.design.noises.split(","):
            raise InputError(f"this flow was trained only for the noise {self.flow.design.noises}")
        return noise

    def schedule(self, name: str, noise: Array) -> schedules.Schedule:
        prior, law = self.prior(self.flow), self.job.system.law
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
        if name == "numerical":
            # The flow's own draws stand in for data, so that none need be at hand.
            states = self(Choice("white", "min_lipschitz", "exponential", 32), 64 if law else 4)
            ratio = float(stiffness(prior, noise))
            return minimise_lipschitz(jax.random.key(0), prior, noise, jnp.array(states), ratio)
        raise InputError(f"unknown schedule {name!r}: choose from {', '.join(SCHEDULES)}")

    def __call__(self, choice: Choice, count: int) -> np.ndarray:
        if choice.integrator not in INTEGRATORS:
            raise InputError(
                f"unknown integrator {choice.integrator!r}: choose from {', '.join(INTEGRATORS)}"
            )
        noise, steps = self.noise(choice.noise), choice.steps
        steps *= CALLS if choice.integrator == "sde" else 1
        grid = schedules.induced_grid(self.schedule(choice.schedule, noise), steps)
        program = self.programs[choice.integrator]
        gain = np.ones(noise.shape, "float32")
        if self.flow and choice.calibrated:
            gain = models.calibration(self.job, self.flow)[choice.noise]
        states, self.seconds = program(self.job.config.seed, count, self.flow, noise, grid, gain)
        if not np.isfinite(states).all():
            raise DivergenceError(f"the flow's draws are not finite with {choice}: take more steps")
        return states

    def untransported(self, kind: str, count: int) -> np.ndarray:
        prior = self.prior(self.flow)
        program = Repeated(lambda key, noise: prior.state(jnp.sqrt(noise) * prior.white(key)))
        return program(self.job.config.seed, count, self.noise(kind))[0]
