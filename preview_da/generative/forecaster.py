"""The generative forecaster: a mean forecast once a frame, plus a sampled residual."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from preview_da.errors import InputError
from preview_da.generative import ddim, follmer
from preview_da.generative.flow import BANDS, init_network, learned
from preview_da.generative.prior import Prior
from preview_da.generative.sampler import Level, Sampler, as_transition
from preview_da.networks.spectral import QuadraticDynamics
from preview_da.networks.unet import UNet
from preview_da.systems.base import System
from preview_da.transitions import Transition, block_mean, block_repeat

CALIBRATED_STEPS = (1, 2, 3, 5, 10, 30)
CORES = ("spectral", "solver", "persistence", "auto", "none")
PROCESSES = ("ddim", "spectrum_ddim", "follmer")


@dataclass(frozen=True)
class Architecture:
    """`core` makes the first guess, which a UNet of `widths` corrects.

    spectral      quadratic dynamics learned from data, on a grid `refinement` times as fine
    solver        `System.solver`, which knows the equations
    persistence   the current state
    auto          spectral on a periodic grid without land, and otherwise persistence
    none          no mean forecast at all: DDIM samples the whole state

    The `process` samples the residual: `ddim` from white noise, `spectrum_ddim` from noise of the
    residual's spectrum, or the SDE of `follmer`. With `coarsen`, the forecast sees only the means
    over blocks of that many cells.
    """

    core: str = "spectral"
    refinement: float = 1.0
    substeps: int = 8
    widths: tuple[int, ...] = (32, 48)
    blocks: int = 1
    denoiser_widths: tuple[int, ...] = (12,)
    denoiser_blocks: int = 1
    process: str = "ddim"
    coarsen: int = 1


class Scales(NamedTuple):
    """For each field: its mean, its deviation, and the RMS of its `detail` and of two errors.

    `guess` is the first guess's error, and `residual` the mean forecast's.
    `spread[η ∈ {0, 1}, CALIBRATED_STEPS]` restores the variance that few steps lose.
    """

    centre: Array
    state: Array
    detail: Array
    guess: Array
    residual: Array
    spread: Array


class Context(NamedTuple):
    """The current state, its mean forecast, and what the denoiser sees of them."""

    state: Array
    mean: Array
    condition: Array


def detail(x: Array, periodic: tuple[bool, ...]) -> Array:
    """The bi-Laplacian of each field. Errors live at fine scales, which a raw state drowns."""

    def laplacian(x: Array) -> Array:
        total = jnp.zeros_like(x)
        for axis, wraps in enumerate(periodic):
            widths = [(int(i == axis),) * 2 for i in range(x.ndim)]
            total += jnp.diff(jnp.pad(x, widths, "wrap" if wraps else "edge"), 2, axis)
        return total

    return laplacian(laplacian(x))


@flax.struct.dataclass
class Forecaster:
    """A pytree whose leaves are the weights: pass it to `jit` as an argument."""

    params: dict[str, Any]
    scales: Scales
    system: System = flax.struct.field(pytree_node=False)
    architecture: Architecture = flax.struct.field(pytree_node=False)

    @property
    def has_mean(self) -> bool:
        return self.architecture.core != "none"

    @property
    def dynamics(self) -> QuadraticDynamics:
        domain, design = self.system.domain, self.architecture
        latent = tuple(round(size * design.refinement) for size in domain.shape)
        return QuadraticDynamics(len(domain.fields), domain.shape, latent, design.substeps)

    @property
    def relative_error(self) -> Array:
        """Of one mean forecast, in deviations of the fields."""
        return jnp.sqrt(jnp.mean((self.scales.residual / self.scales.state) ** 2))

    @property
    def is_follmer(self) -> bool:
        return self.architecture.process == "follmer"

    def _unet(self, widths: tuple[int, ...], blocks: int, bands: int = 1) -> UNet:
        domain = self.system.domain
        return UNet(bands * len(domain.fields), widths, domain.periodic, blocks)

    @property
    def corrector(self) -> UNet:
        return self._unet(self.architecture.widths, self.architecture.blocks)

    @property
    def denoiser(self) -> UNet:
        design, bands = self.architecture, BANDS if self.is_follmer else 1
        return self._unet(design.denoiser_widths, design.denoiser_blocks, bands)

    def known(self, x: Array) -> Array:
        """What a forecast may use of the state `x`."""
        x, factor = self.system.masked(x, self.scales.centre), self.architecture.coarsen
        return x if factor == 1 else block_repeat(block_mean(x, factor), factor)

    def normalise(self, x: Array) -> Array:
        return (x - self.scales.centre) / self.scales.state

    def describe(self, x: Array) -> Array:
        """The channels by which a network knows a state."""
        fine = detail(x, self.system.domain.periodic) / self.scales.detail
        return jnp.concatenate([self.system.with_features(self.normalise(x)), fine], -1)

    def first_guess(self) -> Callable[[Array], Array]:
        if self.architecture.core == "spectral":
            dynamics, (centre, scale, *_) = self.dynamics, self.scales
            c: Any = dynamics.apply(self.params["core"], self.system.static_channels)
            return lambda x: centre + scale * dynamics.advance(c, self.normalise(x))
        if self.architecture.core == "solver":
            assert self.system.solver is not None
            return self.system.solver
        return self.known

    def corrector_inputs(self, x: Array, guess: Array) -> Array:
        channels = [self.describe(x), self.describe(guess), self.system.static_channels]
        return jnp.concatenate(channels, -1)

    def mean(self) -> Callable[[Array], Array]:
        """The deterministic forecast `x -> x_next`."""
        if not self.has_mean:
            return lambda x: jnp.broadcast_to(self.scales.centre, x.shape)
        first_guess = self.first_guess()

        def forecast(x: Array) -> Array:
            self.system.domain.check(x)
            x = self.known(x)
            guess = first_guess(x)
            inputs = self.corrector_inputs(x, guess)
            change = jnp.asarray(self.corrector.apply(self.params["mean"], inputs))
            x = guess + self.scales.guess * change
            if self.architecture.core != "solver":
                # Data in which the mean never moves cannot teach a model to damp it.
                fixed = self.params.get("fixed_mean", 0) + self.system.fixed_mean > 0
                x += fixed * (self.scales.centre - x.mean(tuple(range(x.ndim - 1))))
            return self.system.masked(x, self.scales.centre)

        return forecast

    def deterministic(self) -> Transition:
        """The mean forecast, as a Transition that ignores its key. Without one, a draw."""
        if not self.has_mean:
            return as_transition(self.sampler())
        mean = self.mean()
        return lambda key, x: mean(x)

    def context(self, x: Array, mean: Array) -> Context:
        x = self.known(x)
        channels = [self.describe(mean)] if self.has_mean else []
        if self.is_follmer or not self.has_mean:
            channels += [self.describe(x), self.system.static_channels]
        return Context(x, mean, jnp.concatenate(channels, -1))

    def prior(self, context: Context) -> Prior:
        """The distribution of the next state, for the Föllmer process."""
        network = self.denoiser.bind(self.params["denoiser"])
        prior = learned(network, self.system, self.params["power"], context.condition)
        return prior._replace(centre=context.mean, scale=self.system.masked(self.scales.residual))

    def coloured(self, z: Array, exponent: float = 0.5) -> Array:
        """The residual that DDIM's latent stands for. The exponent −½ undoes it."""
        if self.architecture.process != "spectrum_ddim":
            return z
        basis = self.system.domain.basis
        return basis.field(basis.modes(z) * self.params["power"] ** exponent)

    def predict_v(self, z: Array, theta: Array, context: Context) -> Array:
        inputs = jnp.concatenate([z, context.condition], -1)
        return jnp.asarray(self.denoiser.apply(self.params["denoiser"], inputs, theta[None]))

    def sampler(
        self, steps: int = 3, eta: float = 0.0, stiffness: float = 0.0, diffusion: str = "optimal"
    ) -> Sampler:
        """Draws the residual in `steps` calls of the denoiser.

        For DDIM, η runs from 0, deterministic given z, to 1, ancestral, and `stiffness` is that of
        `ddim.levels`. The Föllmer process takes its `diffusion` by name instead.
        """
        if not 0 <= eta <= 1:
            raise InputError(f"the sampler's eta must lie between 0 and 1, not {eta}")
        mean, interpolant = self.mean(), follmer.Interpolant()

        def prepare(x: Array) -> Context:
            return self.context(x, mean(x))

        if self.is_follmer:
            g = interpolant.diffusion(diffusion)
            return follmer.exponential(prepare, self.prior, interpolant, g, steps)
        gains = (1 - eta) * self.scales.spread[0] + eta * self.scales.spread[1]
        scale = self.scales.residual * jnp.interp(steps, jnp.array(CALIBRATED_STEPS), gains)

        def step(key: Array, z: Array, level: Level, context: Context) -> tuple[Array, None]:
            return ddim.update(key, z, self.predict_v(z, level.start, context), level, eta), None

        return Sampler(
            prepare=prepare,
            init=lambda key, context: jax.random.normal(key, context.mean.shape),
            levels=ddim.levels(steps, stiffness),
            step=step,
            finish=lambda z, context: context.mean + self.system.masked(scale * self.coloured(z)),
        )


def init_forecaster(key: Array, system: System, architecture: Architecture) -> Forecaster:
    """An untrained forecaster with unit scales."""
    if architecture.core not in CORES:
        raise InputError(f"unknown forecaster core {architecture.core!r}: choose from {CORES}")
    if architecture.process not in PROCESSES:
        raise InputError(f"unknown process {architecture.process!r}: choose from {PROCESSES}")
    if architecture.coarsen < 1 or any(n % architecture.coarsen for n in system.domain.shape):
        raise InputError(f"the grid does not divide into blocks of {architecture.coarsen} cells")
    if architecture.core == "auto":
        uniform = all(system.domain.periodic) and system.valid is None
        architecture = replace(architecture, core="spectral" if uniform else "persistence")
    if architecture.core == "solver" and system.solver is None:
        raise InputError("the core 'solver' needs a system with a solver")
    if architecture.core == "spectral" and not all(system.domain.periodic):
        raise InputError("the core 'spectral' needs a periodic grid: use 'persistence'")
    x = jnp.zeros(system.domain.state_shape)
    ones = jnp.ones(x.shape[-1])
    scales = Scales(0 * ones, ones, ones, ones, ones, jnp.ones((2, len(CALIBRATED_STEPS))))
    model = Forecaster({}, scales, system, architecture)
    keys = jax.random.split(key, 3)
    condition = model.context(x, x).condition
    if model.is_follmer:
        params = {"denoiser": init_network(keys[0], model.denoiser, system, condition)}
    else:
        inputs = jnp.concatenate([x, condition], -1)
        params = {"denoiser": model.denoiser.init(keys[0], inputs, jnp.zeros(1))}
    if architecture.process != "ddim":
        params["power"] = jnp.ones((len(ones), *system.domain.basis.wavenumbers.shape))
    if model.has_mean:
        params["mean"] = model.corrector.init(keys[1], model.corrector_inputs(x, x))
    if architecture.core == "spectral":
        params["core"] = model.dynamics.init(keys[2], system.static_channels)
    return Forecaster(params, scales, system, architecture)
