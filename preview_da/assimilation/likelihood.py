"""Draws of e ∝ exp(−½|r(e)|² − ½|e|²): the likelihood step of split Gibbs, in whitened terms."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.scipy.sparse.linalg import cg

Residual = Callable[[Array], Array]
DENSE = 512  # Up to this many unknowns are solved for directly, and more by conjugate gradients.


def _linearised(residual: Residual, e: Array) -> tuple[Array, Callable, Callable]:
    """r, and the maps Jᵀ and (I + JᵀJ)⁻¹."""
    r, project = jax.linearize(residual, e)
    transposed = jax.linear_transpose(project, e)
    if e.size > DENSE:

        def solve(b: Array) -> Array:
            return cg(lambda a: a + transposed(project(a))[0], b, tol=1e-5, maxiter=200)[0]

    else:
        columns = jax.vmap(project)(jnp.eye(e.size).reshape(-1, *e.shape)).reshape(e.size, -1)
        gram = jnp.matmul(columns, columns.T, precision="highest")
        # Rounding must not make the matrix indefinite.
        factor = cho_factor(gram + (1 + 1e-6 * gram.diagonal().max()) * jnp.eye(e.size))

        def solve(b: Array) -> Array:
            return cho_solve(factor, b.ravel()).reshape(e.shape)

    return r, lambda values: transposed(values)[0], solve


def langevin(
    key: Array,
    residual: Residual,
    e: Array,
    steps: int = 1,
    size: float = 1.0,
    reach: float = jnp.inf,
) -> Array:
    """Unadjusted Langevin steps from `e`, in the Gauss–Newton metric H = I + JᵀJ there.

        e ← e − size·H⁻¹(e + Jᵀr) + √(2·size − size²)·H^(−½)·noise

    For a linear residual, one step of size 1 is an exact draw. Where linearising is a poor guide,
    `reach` bounds the RMS of each move.
    """
    _, lift, solve = _linearised(residual, e)

    def step(e: Array, key: Array) -> tuple[Array, None]:
        (r, pull_back), keys = jax.vjp(residual, e), jax.random.split(key)
        noise = jax.random.normal(keys[0], e.shape) + lift(jax.random.normal(keys[1], r.shape))
        move = solve(jnp.sqrt(2 * size - size**2) * noise - size * (e + pull_back(r)[0]))
        # At a singularity of the residual, H cannot be factored. The chain then waits a turn.
        move = jnp.where(jnp.isfinite(move).all(), move, 0)
        return e + move * jnp.minimum(1, reach / jnp.sqrt(jnp.mean(move**2) + 1e-30)), None

    return jax.lax.scan(step, e, jax.random.split(key, steps))[0]


def log_evidence(residual: Residual, zero: Array) -> Array:
    """log ∫ exp(−½|r(e)|² − ½|e|²) de for a linear residual, up to a term in J alone."""
    r, lift, solve = _linearised(residual, zero)
    e = -solve(lift(r))
    return -(jnp.sum(residual(e) ** 2) + jnp.sum(e**2)) / 2
