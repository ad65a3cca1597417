"""How much of this machine's arithmetic rate a program reaches."""

import math
import time
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp


def matmul_rate() -> float:
    """Float32 FLOP/s of a large matrix product."""
    x = jnp.ones((2048, 2048))
    product, seconds = jax.jit(lambda x: jnp.matmul(x, x, precision="highest")), []
    for _ in range(5):
        start = time.perf_counter()
        product(x).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * len(x) ** 3 / min(seconds)


def count(jaxpr: Any) -> float:
    """FLOPs in products, convolutions and FFTs.

    A branch counts as its dearest side, and a loop of unknown length as nothing.
    """
    total = 0.0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        inputs, outputs = [v.aval for v in equation.invars], [v.aval for v in equation.outvars]
        if name == "dot_general":
            contracted = [inputs[0].shape[axis] for axis in params["dimension_numbers"][0][0]]
            total += 2 * outputs[0].size * math.prod(contracted)
        elif name == "conv_general_dilated":
            total += 2 * outputs[0].size * math.prod(inputs[1].shape[:-1])
        elif name == "fft":
            size = max(inputs[0].size, outputs[0].size)
            total += 2.5 * size * math.log2(math.prod(params["fft_lengths"]))
        elif name != "while":
            inner = map(count, jax.extend.core.jaxprs_in_params(params))
            total += params.get("length", 1) * max(inner, default=0)
    return total
