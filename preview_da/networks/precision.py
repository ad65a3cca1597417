"""Mixed precision: on accelerators, the residual branches multiply in bfloat16.

States, skip paths and every other layer stay at full float32, which accelerators give only when
asked. Under `jax.default_matmul_precision("highest")` the branches do too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

Dense = partial(nn.Dense, precision="highest")


def reduced(product: Callable[..., Array], x: Array, kernel: Array) -> Array:
    """`product(x, kernel, precision=…)` in bfloat16, with a result of x's type."""
    if jax.default_matmul_precision.value in ("highest", "float32"):
        return product(x, kernel, precision="highest")
    halves = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return product(*halves, precision=None).astype(x.dtype)


def _mixed_dot(x: Array, kernel: Array, dimensions: Any, precision: Any = None) -> Array:
    dot = partial(jax.lax.dot_general, dimension_numbers=dimensions)
    return jax.lax.platform_dependent(x, kernel, cpu=dot, default=partial(reduced, dot))


MixedDense = partial(nn.Dense, dot_general=_mixed_dot)
