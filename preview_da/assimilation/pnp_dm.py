"""PnP-DM (Wu et al. 2024): posterior samples by split Gibbs, from any prior and any likelihood.

While the coupling ρ falls, a chain alternates two draws:

    z ∝ likelihood(z)·N(z; x, ρ²)        x ∝ prior(x)·N(z; x, ρ²)

The second is the reverse diffusion from noise level ρ. Well-separated modes stop exchanging chains
while ρ is still large, so their shares of the chains are not probabilities: weigh them.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from preview_da.assimilation.likelihood import langevin, log_evidence
from preview_da.errors import InputError
from preview_da.generative.interpolants import diffuse
from preview_da.generative.noise import noise_power
from preview_da.generative.prior import Prior


class Likelihood(NamedTuple):
    """exp(−½|residual(state, ρ)|²). The residual may soften while ρ is large.

    If it is linear, the default `langevin` step is exact. Otherwise take a few `steps` of a `size`
    under 1 and a finite `reach`. States are held above `least`. Where the data sees only the
    orthonormal rows of `span[direction, *grid, field]`, give those: the residual is then a function
    of the state's coordinates along them.
    """

    residual: Callable[[Array, Array], Array]
    steps: int = 1
    size: float = 1.0
    reach: float = jnp.inf
    least: float = -jnp.inf
    span: Array | None = None


class Annealing(NamedTuple):
    """ρ falls geometrically from `start` to `end`, in the prior's units, and stays there for the
    last share `hold` of the `iterations`. Each calls the prior `calls` times.

    The coupling is ρ times a `noise` of unit variance. With the prior's own spectrum, all scales
    mix alike. White noise, the published choice, lets a smooth field only creep toward sparse
    points. Kinds that are listed with commas take turns, and the prior must know each.
    """

    iterations: int = 64
    calls: int = 2
    start: float = 10.0
    end: float = 0.02
    hold: float = 0.0
    noise: str = "spectrum"

    def couplings(self) -> Array:
        """ρ at each iteration: geometric from `start` to `end`, and then held."""
        progress = jnp.linspace(0, 1 / (1 - self.hold), self.iterations).clip(0, 1)
        return self.start * (self.end / self.start) ** progress


class Chain(NamedTuple):
    """The last state, its importance weight, and the mean squared residual at each iteration."""

    x: Array
    log_weight: Array
    misfit: Array


def prior_step(
    key: Array, prior: Prior, z: Array, theta: Array, calls: int, colour: ArrayLike = 1.0
) -> Array:
    """A draw of x given z = cos θ·x + sin θ·ε in the prior's units. `colour` scales ε's modes."""

    def angles(i: Array) -> tuple[Array, Array, Array]:
        now = theta * (1 - i / calls) ** 2
        return prior.angles(jnp.sin(now) * colour, jnp.cos(now).clip(0))

    def step(i: Array, w: Array) -> Array:
        return diffuse(jax.random.fold_in(key, i), prior, w, angles(i), angles(i + 1))

    w = jax.lax.fori_loop(0, calls, step, prior.basis.modes(z) / angles(jnp.array(0))[2])
    return prior.basis.field(w * jnp.sqrt(prior.power))


def pnp_dm(
    key: Array, prior: Prior, likelihood: Likelihood, annealing: Annealing, weighted: bool = False
) -> Chain:
    """One chain: `vmap` over keys gives many.

    If `weighted`, it starts from a draw of the prior and carries the weight of annealed importance
    sampling (Neal 2001), under which the chains follow the exact posterior. That needs a linear
    residual, and few enough unknowns for the weights to stay even.
    """
    span, shape = likelihood.span, (*prior.basis.shape, len(prior.power))
    powers = [noise_power(prior, kind) for kind in annealing.noise.split(",")]
    colours = jnp.stack(
        [(x * np.prod(shape) / jnp.sum(prior.basis.copies * x)) ** 0.5 for x in powers]
    )
    if span is not None and annealing.noise != "white":
        raise InputError("a likelihood with a span needs white noise")

    def coloured(e: Array, colour: ArrayLike) -> Array:
        return e if annealing.noise == "white" else prior.basis.field(prior.basis.modes(e) * colour)

    def seen(x: Array) -> Array:
        return x if span is None else jnp.tensordot(span, x, x.ndim, precision="highest")

    def around(x: Array, rho: Array, colour: ArrayLike = 1.0) -> Callable[[Array], Array]:
        """The residual at x + ρe, as a function of e."""
        state = seen(prior.centre + prior.scale * x)
        return lambda e: likelihood.residual(state + rho * prior.scale * coloured(e, colour), rho)

    def iterate(carry: tuple[Array, Array], inputs: tuple) -> tuple[tuple, Array]:
        (x, log_weight), (key, rho, turn) = carry, inputs
        keys, colour = jax.random.split(key, 3), colours[turn]
        e = langevin(keys[0], around(x, rho, colour), zero, *likelihood[1:4])
        if span is not None:
            free = jax.random.normal(keys[1], shape)
            e = free + jnp.tensordot(e - seen(free), span, 1, precision="highest")
        theta = jnp.arctan(rho)
        z = jnp.cos(theta) * (x + rho * coloured(e, colour))
        new = prior_step(keys[2], prior, z, theta, annealing.calls, colour)
        new = jnp.maximum(new, (likelihood.least - prior.centre) / prior.scale)
        if weighted:
            log_weight += log_evidence(around(x, rho, colour), zero) - log_evidence(
                around(new, rho, colour), zero
            )
        return (new, log_weight), jnp.mean(around(new, jnp.zeros(()))(zero) ** 2)

    keys, x = jax.random.split(key, annealing.iterations + 2), jnp.zeros(shape)
    zero = seen(x)
    if weighted:
        noise = jax.random.normal(keys[0], shape)
        x = prior_step(keys[1], prior, noise, jnp.array(jnp.pi / 2), 4 * annealing.calls)
    inputs = keys[2:], annealing.couplings(), jnp.arange(annealing.iterations) % len(colours)
    (x, log_weight), misfit = jax.lax.scan(iterate, (x, jnp.zeros(())), inputs)
    if weighted:
        log_weight -= jnp.sum(around(x, jnp.zeros(()))(zero) ** 2) / 2
    return Chain(prior.centre + prior.scale * x, log_weight, misfit)


def effective_size(log_weights: Array) -> Array:
    """How many equally weighted chains are worth as much as these."""
    return 1 / jnp.sum(jax.nn.softmax(log_weights) ** 2)


def resample(key: Array, chains: Chain) -> Array:
    """As many states as there are weighted `chains`, with equal weights. Some are repeated."""
    count = len(chains.x)
    marks = (jnp.arange(count) + jax.random.uniform(key)) / count
    chosen = jnp.searchsorted(jnp.cumsum(jax.nn.softmax(chains.log_weight)), marks)
    return chains.x[chosen.clip(max=count - 1)]


def split_rhat(traces: Array) -> Array:
    """Gelman and Rubin's R̂ of `traces[chain, iteration]`, with each chain cut in two.

    It is near 1 if the chains have mixed. Give it the iterations at the last ρ.
    """
    half = traces.shape[1] // 2
    parts = traces[:, : 2 * half].reshape(-1, half)
    return jnp.sqrt(1 - 1 / half + parts.mean(1).var(ddof=1) / parts.var(1, ddof=1).mean())
