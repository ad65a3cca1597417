"""Cycled incremental 4D-Var, with a strong or a weak constraint.

Whenever an arrival enters the window, it minimises

    ½‖v₀‖² + ½Σ‖vₖ‖² + ½‖y − H(xₙ)‖²_R,    x₀ = x + B^½v₀,    xₖ = M(xₖ₋₁) + qₖ + Q^½vₖ

by Gauss–Newton. Each arrival is used once. The model errors q stay in the path until their frames
leave the window. Without Q the constraint is strong.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from preview_da.assimilation.base import Assimilator, Info, shift_in
from preview_da.assimilation.stationary import Covariance
from preview_da.observations.streams import Observations
from preview_da.parallel import branch
from preview_da.transitions import Transition


class Trajectory(NamedTuple):
    """What one window hands to the next: its first state and its model errors."""

    x: Array
    errors: Array
    started: Array


def var4d(
    transition: Transition,
    background: Covariance,
    lookahead: int,
    model_error: Covariance | None = None,
    floor: float = 0.0,
    iterations: int = 20,
    outer: int = 1,
) -> Assimilator:
    """The window holds `lookahead + 1` frames, and `transition` should be deterministic.

    Each of `outer` linearisations gets up to `iterations` conjugate-gradient steps. The diagnostic
    `latest` is the estimate at the window's far end.
    """

    def run(key: Array, path: Trajectory) -> Array:
        def advance(x: Array, error: Array) -> tuple[Array, Array]:
            x = transition(key, x) + error
            return x, x

        return jax.lax.scan(advance, path.x, path.errors)[1]

    def moved(path: Trajectory, v: Array) -> Trajectory:
        errors = path.errors + (jax.vmap(model_error.colour)(v[1:]) if model_error else 0)
        return path._replace(x=path.x + background.colour(v[0]), errors=errors)

    def analyse(key: Array, path: Trajectory, fresh: Observations) -> Trajectory:
        weight = jnp.sqrt(fresh.precision(floor))

        def misfit(v: Array) -> Array:
            return weight * fresh.innovations(run(key, moved(path, v)))

        def gauss_newton(_: Array, v: Array) -> Array:
            r, pull = jax.vjp(misfit, v)
            push = jax.vjp(pull, r)[1]  # The tangent model, for transitions with no forward mode.
            gradient = v + pull(r)[0]
            step, _ = cg(
                lambda p: p + pull(push((p,))[0])[0], gradient, tol=1e-4, maxiter=iterations
            )
            return v - step

        v = jnp.zeros((lookahead + 2 if model_error else 1, *path.x.shape))
        return moved(path, jax.lax.fori_loop(0, outer, gauss_newton, v))

    def step(key: Array, path: Trajectory, window: Observations) -> tuple[Trajectory, Info]:
        fresh = window.only((jnp.arange(lookahead + 1) == lookahead) | ~path.started)
        path = branch(fresh.arrived.any(), partial(analyse, key, path, fresh), lambda: path)
        x = transition(key, path.x) + path.errors[0]
        following = Trajectory(x, shift_in(path.errors, jnp.zeros_like(x)), jnp.array(True))
        return following, Info(x, {"latest": run(key, path)[-1]})

    def init(key: Array, x0: Array) -> Trajectory:
        return Trajectory(x0, jnp.zeros((lookahead + 1, *x0.shape)), jnp.array(False))

    return Assimilator(init, step, lookahead)
