"""Optimal interpolation: x ← x + BHᵀ(HBHᵀ + R)⁻¹(y − Hx), with a fixed B."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from preview_da.assimilation.base import Assimilator, Info
from preview_da.assimilation.stationary import Covariance
from preview_da.observations.streams import Observations
from preview_da.parallel import branch
from preview_da.transitions import Transition


def analyse(
    x: Array,
    seen: Observations,
    background: Covariance,
    floor: Array | float,
    tolerance: float = 0.01,
) -> Array:
    """One frame's update. `floor` is added to the observation error in quadrature.

    Conjugate gradients solve to the relative residual `tolerance`, so the mask may change freely.
    """
    weight, project = jnp.sqrt(seen.precision(floor)), jax.linearize(seen.measure, x)[1]
    pull_back = jax.linear_transpose(project, x)

    def spread(a: Array) -> Array:
        return background.apply(pull_back(weight * a)[0])

    misfit = weight * seen.innovation(x)
    a, _ = cg(lambda a: a + weight * project(spread(a)), misfit, tol=tolerance, maxiter=200)
    return x + spread(a)


def optimal_interpolation(
    transition: Transition,
    background: Covariance,
    floor: Array | float = 0.0,
    tolerance: float = 0.01,
) -> Assimilator:
    """The diagnostic `background` is the forecast before the update."""

    def step(key: Array, x: Array, window: Observations) -> tuple[Array, Info]:
        forecast = transition(key, x)
        x = branch(
            window.arrived[0],
            lambda: analyse(forecast, window[0], background, floor, tolerance),
            lambda: forecast,
        )
        return x, Info(x, {"background": forecast})

    return Assimilator(lambda key, x0: x0, step)
