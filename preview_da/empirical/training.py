"""From a record to an `Empirical`: normals, stencil, two networks, then the covariances."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.empirical.forecaster import Empirical, Now, Widths
from preview_da.empirical.modes import ModeCovariance, Modes
from preview_da.empirical.normals import Normals, fit_normals
from preview_da.empirical.pooling import choose_pooling, fit_covariance, fit_modes, taper_windows
from preview_da.empirical.stencil import PAST, Stencil, fit_stencil
from preview_da.empirical.teleconnections import Teleconnections, fit_teleconnections
from preview_da.empirical.timeline import timeline_of
from preview_da.errors import InputError
from preview_da.settings.training import EmpiricalSettings
from preview_da.systems.base import System
from preview_da.training.fit import Schedule, TrainState, fit
from preview_da.zonal.training import Globe, fit_zonal, pooling_length
from preview_da.zonal.waves import Zonal

BLOCK = 20  # Frames that are held out together, since neighbours in time are alike.
HELD_OUT = 10  # One block in this many.
FEWEST = 10  # Forecasts that a record must hold.
CHECKS = 8  # Of the held-out loss, in a training.
FORGETTING = 0.6  # In a frame, for each share of the variance that the guess leaves unpredicted.
MOST_FORGETTING = 0.08
REFILL = 0.8  # The climatological covariance that is added, for each share forgotten.
VALUES_A_MODE, RANKS = 16, (448, 1536)  # The default rank of a large state, and its range.
BANDS = (16, 48, 144, 432)  # The modes at which each begins, after the first.
TINY = 1e-12


class Stretch(NamedTuple):
    """Unbroken `states[time, *grid, field]` from the frame `number` on, and their `forcings`."""

    states: np.ndarray
    number: int
    forcings: np.ndarray


class Examples(NamedTuple):
    """Example i is frame `targets[i]` of `anomalies`, which a forecast missed by `errors[i]`."""

    anomalies: Any
    targets: Any
    phases: Any
    guesses: Any
    errors: Any
    forcings: Any

    def now(self, i: Array) -> Now:
        """Of that example's frame."""
        return Now(self.phases[i], self.forcings[self.targets[i] - jnp.arange(PAST)])

    def frames(self, i: Array) -> Array:
        """As `Empirical.frames`."""
        past = self.anomalies[self.targets[i] - 1 - jnp.arange(PAST)]
        return jnp.concatenate([self.guesses[i][None], past])


class _Best:
    """A `Monitor` that keeps the parameters with the lowest held-out loss."""

    def __init__(self, score: Callable[[Any], float], params: Any) -> None:
        self.score, self.params, self.lowest = score, params, score(params)

    def restore(self, initial: TrainState) -> TrainState:
        """It keeps no checkpoints."""
        return initial

    def save(self, state: TrainState) -> None:
        """Keeps the state if it is the best so far."""
        score = self.score(state.ema)
        if score < self.lowest:
            self.params, self.lowest = state.ema, score

    def report(self, step: int, scalars: dict[str, float]) -> None:
        """It shows nothing."""


def _held_out(count: int) -> np.ndarray:
    block = min(BLOCK, count // HELD_OUT)
    return (np.arange(count)[::-1] // block) % HELD_OUT == 0


def _mean_cost(model: Empirical, frames: Array, now: Now, error: Array) -> Array:
    typical = jnp.mean(model.scale**2, tuple(range(error.ndim - 1))) + TINY
    return (error - model.correction(frames, now)) ** 2 / typical


def _amplitude_cost(model: Empirical, frames: Array, now: Now, error: Array) -> Array:
    """The Gaussian log score of an error that has unit variance on average."""
    amplitude = model.amplitude(frames, now)
    return jnp.log(amplitude) + (error / amplitude) ** 2 / 2


def _fit_network(
    key: Array,
    model: Empirical,
    name: str,
    examples: Examples,
    weights: np.ndarray,
    recipe: EmpiricalSettings,
) -> Empirical:
    """Trains the network `name` on the examples' errors, and stops on the held-out ones."""
    cost, steps = {
        "mean": (_mean_cost, recipe.steps),
        "amplitude": (_amplitude_cost, recipe.amplitude_steps),
    }[name]
    held, examples = _held_out(len(examples.targets)), jax.device_put(examples)
    rows, frozen = np.flatnonzero(~held), (model, examples, weights / weights.mean())

    def score(params: Any, frozen: Any, i: Array, blur: Array | float = 0.0) -> Array:
        model, examples, weights = frozen
        model, frames = replace(model, params={name: params}), examples.frames(i) + blur
        costs = cost(model, frames, examples.now(i), examples.errors[i])
        return jnp.mean(weights[..., None] * model.normals.valid * costs)

    def loss(params: Any, frozen: Any, key: Array, pair: Array, carry: None) -> tuple[Array, None]:
        blur = recipe.blur * jax.random.normal(key) * frozen[1].frames(pair[1])
        return score(params, frozen, pair[0], blur), carry

    @jax.jit
    def held_out(params: Any, frozen: Any) -> Array:
        return jax.lax.map(lambda i: score(params, frozen, i), np.flatnonzero(held)).mean()

    def batches(step: int) -> np.ndarray:
        return np.random.default_rng(step).choice(rows, (recipe.batch, 2))

    first, second = jax.random.split(key)
    inputs = examples.frames(jnp.array(0)), *model.known(examples.now(jnp.array(0)))
    params = jax.jit(model.network(name).init)(first, *inputs)
    steps = max(min(steps, recipe.epochs * len(rows) // recipe.batch), CHECKS)
    schedule = Schedule(
        steps,
        recipe.batch,
        recipe.learning_rate,
        save_every=steps // CHECKS,
        weight_decay=recipe.weight_decay,
    )
    best = _Best(lambda params: float(held_out(params, frozen)), params)
    fit(second, loss, params, batches, schedule, frozen, monitor=best)
    return replace(model, params={**model.params, name: best.params})


def _on_examples(method: Callable[..., Array], model: Empirical, examples: Examples) -> np.ndarray:
    @jax.jit
    def run(model: Empirical, examples: Examples) -> Array:
        rows = jnp.arange(len(examples.targets))
        return jax.lax.map(lambda i: method(model, examples.frames(i), examples.now(i)), rows)

    return np.asarray(run(model, examples))


def _rms(x: np.ndarray, axis: Any) -> np.ndarray:
    return np.sqrt(np.mean(x * x, axis)) + np.float32(TINY)


def _as_held_out(errors: np.ndarray, basis: Modes) -> np.ndarray:
    """With the errors on the training frames raised to the size of the held-out ones.

    A network overfits the leading modes most, so each of `BANDS` has its own factor.
    """
    held, coordinates = _held_out(len(errors)), np.array(basis.coordinates(errors))
    outside = errors - np.asarray(basis.field(coordinates))
    for part in (*np.split(coordinates, BANDS, 1), outside):
        if part.size:
            part[~held] *= max(_rms(part[held], None) / _rms(part[~held], None), 1)
    return outside + np.asarray(basis.field(coordinates))


def _propagators(basis: Modes, stencil: Stencil, teleconnections: Teleconnections) -> Array:
    slots = jnp.eye(PAST).reshape(PAST, PAST, *(1,) * (basis.modes.ndim - 1))
    near = [jax.lax.map(lambda x, slot=slot: stencil(slot * x), basis.modes) for slot in slots]
    far = basis.coordinates(teleconnections.patterns)
    far = jnp.pad(far, [(0, 0), (0, 0), (0, len(basis.modes) - far.shape[2]), (0, 0)])
    both = far.at[0].add(basis.coordinates(jnp.stack(near)))
    return both.reshape(len(both), -1, len(basis.modes)).swapaxes(1, 2)


def _descriptions(
    normals: Normals,
    anomalies: np.ndarray,
    errors: np.ndarray,
    points: np.ndarray,
    given: np.ndarray | None,
) -> tuple[Array, Array, Array, Array]:
    """The forecaster's `scale`, `maps`, `centre` and `contrast`."""
    grid, valid = tuple(range(points.ndim - 1)), np.asarray(normals.valid)
    scale, offsets = _rms(errors, 0) * valid, points - points.mean(grid)
    maps = [offsets / _rms(offsets, None), _rms(anomalies, 0) - 1, scale / _rms(scale, grid) - 1]
    maps += [] if given is None else [given]
    normal = np.asarray(normals.coefficients[0])
    centre = np.sum(normal * valid, grid) / np.maximum(valid.sum(grid), 1)
    contrast = _rms((normal - centre) * valid, grid) + normals.deviation
    parts = scale, np.concatenate(maps, -1), centre, contrast
    return jax.tree.map(lambda x: jnp.asarray(x, "float32"), parts)


def _anomalies(
    series: list[np.ndarray], phases: list[np.ndarray], valid: np.ndarray
) -> tuple[Normals, np.ndarray]:
    normals = fit_normals(series, phases, valid)
    return normals, np.asarray(
        jax.jit(Normals.anomaly)(normals, np.concatenate(series), np.concatenate(phases))
    )


def _zonal(system: System, anomalies: np.ndarray, targets: np.ndarray, rank: int) -> Zonal | None:
    if (globe := Globe.of(system)) and (length := pooling_length(globe, anomalies)):
        return fit_zonal(globe, anomalies, targets, length, rank)
    return None


def _linear_start(
    system: System, record: Sequence[Stretch], recipe: EmpiricalSettings, maps: np.ndarray | None
) -> tuple[Empirical, Examples, Callable[..., ModeCovariance]]:
    """The model without networks or Q, its errors, and `(samples, years) -> covariance`."""
    domain, timeline = system.domain, timeline_of(system.domain)
    points, valid = domain.geometry.points, system.masked(np.ones(domain.state_shape)) > 0
    targets = np.flatnonzero(np.concatenate([np.arange(len(x.states)) >= PAST for x in record]))
    if len(targets) < FEWEST:
        raise InputError(f"training needs at least {FEWEST + PAST} frames in a row")
    numbers = [np.arange(x.number, x.number + len(x.states), dtype="float32") for x in record]
    phases = [timeline.phases(each) for each in numbers]
    normals, anomalies = _anomalies([x.states for x in record], phases, valid)
    times, seasonal = np.concatenate(phases), normals.yearly > 0
    forcing_normals, forcings = None, np.concatenate([x.forcings for x in record])
    if forcings.size:
        everywhere = np.ones(forcings.shape[1:], bool)
        forcing_normals, forcings = _anomalies([x.forcings for x in record], phases, everywhere)

    length, sharpness = choose_pooling(anomalies, times[:, 1], points, seasonal)
    windows = taper_windows(points, length)
    zonal = _zonal(system, anomalies, targets, recipe.rank)
    rank = recipe.rank or int(np.clip(valid.sum() // VALUES_A_MODE, *RANKS))
    rank = min(rank, RANKS[0]) if zonal else rank
    basis = fit_modes(anomalies, windows, domain.geometry.areas, min(rank, int(valid.sum())))
    covariance = partial(
        fit_covariance, sharpness=sharpness, windows=windows, basis=basis, periodic=domain.periodic
    )

    stencil, errors = fit_stencil(anomalies, forcings, targets, points, valid)
    pasts = np.asarray(basis.coordinates(anomalies))[targets[:, None] - 1 - np.arange(PAST)]
    teleconnections, errors = fit_teleconnections(basis, pasts, times[targets], errors, seasonal)
    model = Empirical(
        normals,
        basis,
        stencil,
        teleconnections,
        _propagators(basis, stencil, teleconnections),
        covariance(anomalies, times[:, 1]),
        *_descriptions(normals, anomalies, errors, points, maps),
        timeline=timeline,
        system=system,
        widths=Widths(recipe.widths, recipe.amplitude_widths),
        params={},
        forcing_normals=forcing_normals,
        zonal=zonal,
    )
    guesses = anomalies[targets] - errors
    examples = Examples(anomalies, targets, times[targets], guesses, errors, forcings)
    return model, examples, covariance


def _with_networks(
    key: Array, model: Empirical, examples: Examples, weights: np.ndarray, recipe: EmpiricalSettings
) -> tuple[Empirical, np.ndarray]:
    """The model with both networks, and the errors of its mean."""
    first, second = jax.random.split(key)
    model = _fit_network(first, model, "mean", examples, weights, recipe)
    corrections = _on_examples(Empirical.correction, model, examples)
    held, axes = _held_out(len(corrections)), tuple(range(corrections.ndim - 1))
    inside = np.asarray(model.basis.inside(corrections))
    errors, shrink = examples.errors, []
    for part in inside, corrections - inside:
        weighted = weights[..., None] * part[held]
        slope = np.sum(weighted * errors[held], axes) / (np.sum(weighted * part[held], axes) + TINY)
        shrink.append(np.clip(slope, 0, 1))
        errors = errors - shrink[-1] * part
    model = replace(model, shrink=jnp.array(shrink, "float32"))

    raised = _as_held_out(errors, model.basis)
    standard = examples._replace(errors=raised / _rms(raised, 0))
    return _fit_network(second, model, "amplitude", standard, weights, recipe), errors


def _with_errors(
    model: Empirical,
    examples: Examples,
    errors: np.ndarray,
    covariance: Callable[..., ModeCovariance],
) -> Empirical:
    """The model with Q, and with the damping and drift of its filter.

    A filter's estimate is too smooth for the network to predict much from, so the drift is the
    error of the linear guess. Fitted dynamics are trusted too far over many frames, so the filter
    also forgets: it damps the forecast and adds some of the climatological covariance.

    Q has no taper, which would move variance to finer scales and make free runs grainy.
    """
    amplitudes, years = _on_examples(Empirical.amplitude, model, examples), examples.phases[:, 1]
    drift = covariance(examples.errors / amplitudes, years)
    unpredicted = float(drift.total / (model.anomalies.total + TINY))
    forgetting = min(FORGETTING * unpredicted, MOST_FORGETTING)
    return replace(
        model,
        errors=covariance(
            _as_held_out(errors / amplitudes, model.basis), years, windows=np.ones(1, "float32")
        ),
        drift=drift.plus(REFILL * forgetting, model.anomalies),
        damping=jnp.float32(1 - forgetting),
    )


def train_empirical(
    key: Array,
    system: System,
    record: Sequence[Stretch],
    recipe: EmpiricalSettings,
    maps: np.ndarray | None = None,
) -> Empirical:
    """`maps[*grid, map]` are static ones of order one, for the networks to see."""
    model, examples, covariance = _linear_start(system, record, recipe, maps)
    areas = system.domain.geometry.areas.astype("float32")
    model, errors = _with_networks(key, model, examples, areas, recipe)
    return _with_errors(model, examples, errors, covariance)
