"""The filter whose only memory is a latent. It suits errors too large to evolve linearly.

    forecast   x ← f(x)
    analysis   x, σ, latent ← reader(x, y − H(x), σ, latent)

Its one mode is σ, the expected error of each value.
"""

import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.innovations import Innovations
from preview_da.memory.belief import LARGEST, Belief, Filter, Lesson
from preview_da.networks.memory import bounded


class LatentFilter(Filter):
    """Between arrivals σ grows by one learned factor a frame."""

    def begin(self, x: Array, error: Array | float) -> Belief:
        return self._first(x, jnp.full((1, *x.shape), error, x.dtype))

    def forecast(self, belief: Belief, mean: Array | None) -> Belief:
        if mean is None or self.training:
            mean = self.backbone.mean(belief.x)
        grown = jnp.hypot(bounded(self.network.drift / 2) * belief.modes, self.forecast_error)
        counts = {"frame": belief.frame + 1, "waited": belief.waited + 1}
        return belief._replace(x=mean, modes=grown.clip(max=LARGEST), **counts)

    def expected(self, belief: Belief, seen: Innovations) -> Array:
        return self.hold(self.variance(belief.modes).mean()) * seen.spread**2

    def no_lesson(self, belief: Belief) -> Lesson:
        std = jnp.sqrt(self.variance(belief.modes))
        return Lesson(jnp.ones((1, 1, 1)), jnp.zeros((1, 1, 2)), std, std[..., :0])

    def analyse(self, belief: Belief, seen: Innovations) -> tuple[Belief, Lesson]:
        growth = self._surprise(belief, seen, self.expected(belief, seen))
        belief = belief._replace(modes=self.hold(belief.modes) * jnp.sqrt(growth))
        variance, expected = self.variance(belief.modes), self.expected(belief, seen)
        size, whiten = jnp.sqrt(variance.mean()), seen.arrival.precision(jnp.sqrt(expected)) ** 0.5
        innovation = seen.place(whiten * seen.arrival.innovation(belief.x))
        channels = [innovation, seen.place(whiten * expected**0.5), jnp.log(variance / size**2) / 2]
        reading = self._read(belief, channels, self._scalars(belief, seen, expected, growth))
        x, modes = self.shifted(belief.x, size * reading.correction), (size * reading.gain)[None]
        belief = Belief(x, modes, reading.latent, belief.frame, 0 * belief.waited)
        return belief, self.no_lesson(belief)
