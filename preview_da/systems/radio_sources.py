"""A procedural family of radio images, the prior for black-hole imaging. It holds no physics.

Rings and crescents are 30% of it, at all sizes, so that a ring in a posterior is a finding.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.systems.base import Domain, System, independent

Uniform = Callable[[float, float], Array]
FLOOR = 0.01  # White noise, in mean pixels. It spares the prior from learning empty fine scales.


def _edge(distance: Array, width: Array) -> Array:
    return jax.nn.sigmoid(distance / width)


def disc(uniform: Uniform, x: Array, y: Array) -> Array:
    """A filled circle with a soft edge."""
    return _edge(uniform(13, 42) - jnp.hypot(x, y), uniform(0.8, 4))


def ring(uniform: Uniform, x: Array, y: Array) -> Array:
    """A circle with a Gaussian profile."""
    return jnp.exp(-(((jnp.hypot(x, y) - uniform(12, 38)) / uniform(2, 8)) ** 2) / 2)


def crescent(uniform: Uniform, x: Array, y: Array) -> Array:
    """A disc with a hole off its centre."""
    outer, width, share = uniform(16, 42), uniform(0.8, 3), uniform(0.4, 0.85)
    hole = jnp.hypot(x - outer * (1 - share) * uniform(0, 1), y) - share * outer
    return _edge(outer - jnp.hypot(x, y), width) * _edge(hole, width)


def _blob(x: Array, y: Array, width: Array) -> Array:
    return jnp.exp(-(x**2 + y**2) / (2 * width**2))


def double(uniform: Uniform, x: Array, y: Array) -> Array:
    """Two blobs of unequal flux."""
    half = uniform(10, 35)
    first, second = (_blob(x - side * half, y, uniform(4, 12)) for side in (1, -1))
    return first / first.sum() + uniform(0.2, 1) * second / second.sum()


def blobs(uniform: Uniform, x: Array, y: Array) -> Array:
    """A central blob and up to four knots."""
    image = _blob(x, y, uniform(7, 20))
    for _ in range(4):
        knot = _blob(x - uniform(-30, 30), y - uniform(-30, 30), uniform(3.5, 12))
        image += uniform(-0.7, 1.5).clip(0) * knot
    return image


SHAPES = {disc: 0.25, ring: 0.15, crescent: 0.15, double: 0.2, blobs: 0.25}


def radio_sources(size: int = 64, extent: float = 128.0) -> System:
    """Images of about 1 Jy in all, on `extent` μas, with x to the east and y to the north."""
    pixel = extent / size
    origin = (pixel - extent) / 2
    domain = Domain(
        ("intensity",), (size,) * 2, (origin,) * 2, (pixel,) * 2, (True,) * 2, 1.0, units=("Jy",)
    )
    east, north = np.meshgrid(*(c * 128 / extent for c in domain.coords.values()), indexing="ij")

    def draw(key: Array) -> Array:
        keys = iter(jax.random.split(key, 64))

        def uniform(low: float, high: float) -> Array:
            return jax.random.uniform(next(keys), minval=low, maxval=high)

        def texture(wavenumber: Array) -> Array:
            smooth = jnp.exp(-((domain.basis.wavenumbers / wavenumber) ** 2))
            field = domain.basis.field(smooth * domain.basis.white(next(keys), 1))[..., 0]
            return field / field.std()

        turn, stretch = uniform(0, 2 * np.pi), jnp.exp(0.25 * uniform(-1, 1) ** 3)
        place = (east - uniform(-5, 5) + 1j * (north - uniform(-5, 5))) * jnp.exp(1j * turn)
        x, y = place.real * stretch, place.imag / stretch
        shapes = jnp.stack([shape(uniform, x, y) for shape in SHAPES])
        image = jax.random.choice(next(keys), shapes, p=jnp.array(list(SHAPES.values())))
        side = (place * jnp.exp(1j * uniform(0, 2 * np.pi))).real / 25
        image *= jnp.exp(uniform(-0.3, 1).clip(0) * jnp.tanh(side))
        image *= jnp.exp(uniform(-0.1, 0.55).clip(0) * texture(uniform(3, 10)))
        halo = _blob(x, y, uniform(15, 30)) * jnp.exp(0.7 * texture(uniform(3, 8)))
        image = image / image.mean() + uniform(-0.25, 0.35).clip(0) * halo / halo.mean()
        image = uniform(0.95, 1.05) * image / image.mean()
        return (image + FLOOR * jax.random.normal(next(keys), image.shape))[..., None] / size**2

    radius = (np.hypot(east, north) / 32 - 1.5).astype("float32")
    return System(domain, independent(draw), static=radius[..., None])
