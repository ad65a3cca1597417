"""A width-3 convolution in any number of dimensions, with a gradient that is fast on CPU."""

from functools import partial
from itertools import product
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from preview_da.geometry import Geometry
from preview_da.networks.precision import reduced


def native(x: Array, kernel: Array, periodic: tuple[bool, ...], precision: Any = None) -> Array:
    """XLA's convolution of `x[*grid, in]` with `kernel[3**ndim * in, out]`."""
    axes = "XYZ"[: len(periodic)]
    kernel = kernel.reshape(*(3,) * len(periodic), x.shape[-1], -1)
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    convolve = partial(jax.lax.conv_general_dilated, dimension_numbers=layout, precision=precision)
    padded = Geometry(x.shape[:-1], periodic).pad(x)
    return convolve(padded[None], kernel, (1,) * len(periodic), "VALID")[0]


def _patches(x: Array, periodic: tuple[bool, ...]) -> Array:
    padded = Geometry(x.shape[:-1], periodic).pad(x)
    taps = product(*([slice(i, i + size) for i in range(3)] for size in x.shape[:-1]))
    return jnp.concatenate([padded[tap] for tap in taps], -1)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def for_cpu(x: Array, kernel: Array, periodic: tuple[bool, ...]) -> Array:
    """`native`, with both gradients as matrix products on one set of shifted slices.

    Inside a loop, XLA's own gradient of a convolution runs 20 to 40 times slower on CPU.
    """
    return native(x, kernel, periodic)


def _forward(
    x: Array, kernel: Array, periodic: tuple[bool, ...]
) -> tuple[Array, tuple[Array, Array]]:
    return native(x, kernel, periodic), (x, kernel)


def _backward(
    periodic: tuple[bool, ...], saved: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    x, kernel = saved
    taps, inputs = 3 ** len(periodic), x.shape[-1]
    patches = _patches(cotangent, periodic).reshape(x.size // inputs, -1)
    mirrored = kernel.reshape(taps, inputs, -1)[::-1].swapaxes(1, 2).reshape(-1, inputs)
    d_mirrored = (x.reshape(-1, inputs).T @ patches).reshape(inputs, taps, -1)
    d_kernel = d_mirrored.swapaxes(0, 1)[::-1].reshape(kernel.shape)
    return (patches @ mirrored).reshape(x.shape), d_kernel


for_cpu.defvjp(_forward, _backward)


class Conv(nn.Module):
    """Maps `x[*grid, in]` to `[*grid, features]`. `gain` scales the initial weights.

    A `mixed` one multiplies in bfloat16 on accelerators.
    """

    features: int
    periodic: tuple[bool, ...]
    gain: float = 1.0
    mixed: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        fan_in = 3 ** len(self.periodic) * x.shape[-1]
        initial = nn.initializers.normal(self.gain / fan_in**0.5)
        kernel = self.param("kernel", initial, (fan_in, self.features))
        own = partial(native, periodic=self.periodic)
        return self.param("bias", nn.initializers.zeros, (self.features,)) + (
            jax.lax.platform_dependent(
                x,
                kernel.astype(x.dtype),
                cpu=partial(for_cpu, periodic=self.periodic),
                default=partial(reduced, own) if self.mixed else partial(own, precision="highest"),
            )
        )
