"""The filter that carries modes of its error.

    forecast   x ← f(x),   U ← f̃(x + U) − f̃(x)                     f̃ is a sketch of f
    analysis   x ← x + B·Hᵀ·(H·B·Hᵀ + R)⁻¹·d + reader,   U ← U·T

B blends the modes U with learned patterns. The reader also states the analysis's error, and the
modes are scaled to that, so they need no tuned inflation.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.innovations import Innovations
from preview_da.assimilation.stationary import Covariance
from preview_da.memory.belief import LARGEST, LEAST_ERROR, TINY, Belief, Filter, Lesson
from preview_da.memory.nodes import Nodes
from preview_da.memory.sketch import Sketch
from preview_da.parallel import branch

MOST_STRETCH = 2.0  # Of the modes by a surprise. A larger one brings in errors of any shape.
EARNED = 0.4  # The power of the modes' shrinking that an untrained reader expects of the error.
FASTEST = 10.0  # The most that a mode may grow in a frame, against their earlier RMS.
NOISE_STRIDE = 67  # Cells between the parts of one draw that the modes take as their noise.


def _bounds(modes: Array, earlier: Array) -> Array:
    """Factors that keep a frame from raising the sum of squares `earlier` without limit."""
    squares = jnp.sum(modes**2, tuple(range(1, modes.ndim)), keepdims=True)
    most = jnp.minimum(FASTEST**2 * earlier, (2 * LARGEST) ** 2 * modes[0].size) / len(modes)
    return jnp.sqrt(most / jnp.maximum(squares, most))


@dataclass(frozen=True)
class ModeFilter(Filter):
    """With `count` modes. `sketch` is f̃, and `climate` the covariance of the states.

    In training, the gradient leaves out the modes, and follows the sketch in place of f.
    """

    sketch: Sketch
    climate: Covariance
    count: int

    @property
    def nodes(self) -> Nodes:
        """The network's."""
        return self.network.nodes

    def _white(self, frame: Array, stream: int, deviation: Array) -> Array:
        """Modes of white noise with each field's `deviation`: overlapping parts of one draw."""
        shape = self.backbone.system.domain.state_shape
        size = self.backbone.system.domain.geometry.areas.size * shape[-1]
        stride = min(NOISE_STRIDE * shape[-1], size)
        key = jax.random.fold_in(jax.random.key(stream), frame)
        white = jax.random.normal(key, ((size + stride * self.count) // shape[-1], shape[-1]))
        draw = jnp.ravel(deviation * white) / self.count**0.5
        parts = jax.vmap(lambda i: jax.lax.dynamic_slice_in_dim(draw, i * stride, size))
        return parts(jnp.arange(self.count)).reshape(-1, *shape)

    def _like_states(self, frame: Array) -> Array:
        """Modes with the covariance of the states."""
        draws = jax.vmap(self.climate.colour)(self._white(frame, 1, jnp.ones(())))
        draws /= self.backbone.scales.state
        return self.backbone.system.masked(draws - draws.mean(0))

    def begin(self, x: Array, error: Array | float) -> Belief:
        return self._first(x, error * self._like_states(jnp.array(0)))

    def local_size(self, variance: Array) -> Array:
        """σ as `[*grid, 1]`: the RMS error around each cell."""
        logs = jnp.log(self.nodes.average(variance.mean(-1))) / 2
        return jnp.exp(self.nodes.field(logs))[..., None]

    def forecast(self, belief: Belief, mean: Array | None) -> Belief:
        backbone, scale = self.backbone, self.backbone.scales.state * self.count**0.5
        x, frame = self.hold(belief.x), belief.frame + 1
        mean = backbone.mean(x) if mean is None else self.hold(mean)
        if self.training:
            followed = self.sketch.one(belief.x)
            mean += followed - self.hold(followed)
        states = self.hold(jnp.concatenate([x[None], x + scale * belief.modes]))
        sketched = self.sketch.many(states)
        moved = (sketched[1:] - sketched[0]) / scale
        moved *= _bounds(moved, jnp.sum(belief.modes**2) + jnp.sum(self.forecast_error**2))
        drift = moved.mean(0)  # Where errors are large, the mean of the forecasts is not f(x).
        modes = backbone.system.masked(moved - drift + self._white(frame, 0, self.forecast_error))
        mean = self.shifted(mean, self.network.drift * self.count**0.5 * self.hold(drift))
        return Belief(mean, self.hold(modes), belief.latent, frame, belief.waited + 1)

    def _as_seen(self, seen: Innovations, modes: Array) -> tuple[Array, Array]:
        """The modes in the reports, and the variance there."""
        y = jax.vmap(seen.project)(self.backbone.scales.state * modes)
        least = LEAST_ERROR * self.backbone.relative_error * seen.spread
        return self.hold((y, jnp.sum(y**2, 0) + least**2))

    def expected(self, belief: Belief, seen: Innovations) -> Array:
        return self._as_seen(seen, belief.modes)[1]

    def _grown(self, belief: Belief, growth: Array) -> Array:
        """Modes with `growth` times the variance."""
        stretched = belief.modes * jnp.sqrt(growth.clip(max=MOST_STRETCH**2))

        def widened() -> Array:
            rest = self.variance(belief.modes).mean() * (growth - MOST_STRETCH**2).clip(TINY)
            return stretched + jnp.sqrt(rest) * self._like_states(belief.frame)

        return branch(growth > MOST_STRETCH**2, widened, lambda: stretched)

    def _surprised(self, belief: Belief, seen: Innovations) -> tuple[Array, Array, Array, Array]:
        """The growth that the innovations ask for, the modes after it, and `_as_seen` of those."""
        y, expected = self._as_seen(seen, belief.modes)
        growth = self._surprise(belief, seen, expected)

        def grown() -> tuple[Array, Array, Array]:
            modes = self._grown(belief, growth)
            return modes, *self._as_seen(seen, modes)

        usual = belief.modes, y, expected
        return self.hold((growth, *branch(growth > 1, grown, lambda: usual)))

    def no_lesson(self, belief: Belief) -> Lesson:
        shape = len(self.nodes.positions), self.count
        mixing = jnp.broadcast_to(jnp.eye(self.count), (*shape, self.count))
        std = jnp.sqrt(self.variance(belief.modes))
        channels = self.backbone.system.with_features(std).shape[-1] + self.network.design.patterns
        return Lesson(mixing, jnp.zeros((*shape, 2)), std, jnp.zeros((*std.shape[:-1], channels)))

    def analyse(self, belief: Belief, seen: Innovations) -> tuple[Belief, Lesson]:
        system, scales, arrival = self.backbone.system, self.backbone.scales, seen.arrival
        growth, modes, y, expected = self._surprised(belief, seen)
        scalars = self._scalars(belief._replace(modes=modes), seen, expected, growth)
        precision = arrival.precision(LEAST_ERROR * jnp.sqrt(expected))
        innovation, root = arrival.innovation(belief.x), jnp.sqrt(precision)
        transform = self.hold(self.nodes.transform(arrival, root * y, root * innovation))
        shrunk = self.nodes.mixed(modes, transform.mixing)
        before, after = self.variance(modes), self.variance(shrunk)
        size = self.local_size(before)
        ratios = before / size**2, after / before, size**2 / before.mean()
        traits = [jnp.log(ratio) / 2 for ratio in ratios]

        def pull(values: Array) -> Array:
            return scales.state * seen.pull_back(precision * values)

        solution = self.network.solver(
            system.with_features(scales.normalise(self.hold(belief.x))),
            jnp.concatenate([*traits, belief.latent], -1),
            scalars,
            modes,
            size,
            pull(innovation),
            lambda change: pull(seen.project(scales.state * change)),
        )
        left_over = arrival.innovation(belief.x + scales.state * solution.increment)
        whiten = jnp.sqrt(arrival.precision(jnp.sqrt(expected)))
        channels = [
            system.with_features(solution.increment / size),
            solution.carried / size,
            *(seen.place(whiten * each) for each in (innovation, left_over, jnp.sqrt(expected))),
            *traits,
        ]
        reading = self._read(belief, channels, scalars)

        change = solution.increment + size * reading.correction
        x, rest = self.shifted(belief.x, change), system.with_features(change - solution.carried)
        message = jnp.concatenate([rest, solution.amplitudes], -1)
        std = jnp.sqrt(before * (after / before) ** EARNED) * reading.gain
        wanted = self.nodes.average(self.hold(std**2).mean(-1)).clip(max=LARGEST**2)
        inflation = jnp.sqrt(wanted / self.nodes.average(after.mean(-1)))
        modes = shrunk * jnp.exp(self.nodes.field(jnp.log(inflation)))[..., None]
        weights = jnp.stack([solution.weights, transform.weights], -1)
        analysis = Belief(x, modes, reading.latent, belief.frame, 0 * belief.waited)
        return analysis, Lesson(inflation[:, None, None] * transform.mixing, weights, std, message)
