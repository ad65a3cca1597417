"""The `:paper` programs, lowered for accelerators that need not be present."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.config import load_config
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.controller import Controller, Design, init_controller
from preview_da.generative.forecaster import Architecture, init_forecaster
from preview_da.generative.sampler import as_transition
from preview_da.systems.kolmogorov import kolmogorov
from preview_da.training.controller import Objective, window_loss
from preview_da.training.episodes import SLOTS, Curriculum, episodes, observers
from preview_da.training.fit import Schedule, init_state, train_step
from preview_da.training.forecaster import denoiser_loss

KEY, SYSTEM = jax.random.key(0), kolmogorov()


def programs(variant):
    config = load_config(f"masked_s4{variant}", [])[0]
    architecture, design = (
        Architecture(**config.forecaster.architecture),
        Design(**config.controller.design),
    )
    forecaster = jax.eval_shape(lambda: init_forecaster(KEY, SYSTEM, architecture))
    controller = jax.eval_shape(lambda f: init_controller(KEY, design, f), forecaster)
    data, schedule = np.zeros((1, 64, 64, 64, 2), "float32"), Schedule(10, 2)
    curriculum = Curriculum(("masked_s4",), config.controller.curriculum.window)
    examples = episodes(data, curriculum, observers(curriculum, SYSTEM, 1.0), 15, 2, SYSTEM)(0)

    def method(params, forecaster, _):
        return preview_control(
            forecaster.sampler(), Controller(params, design).policy(forecaster, training=True)
        )

    def step(loss, params, batch, carry=None):
        state = jax.eval_shape(partial(init_state, schedule=schedule), params, carry=carry)
        return partial(train_step, loss, schedule), state, forecaster, KEY, batch

    steering = partial(
        window_loss, method=method, objective=Objective(**config.controller.objective)
    )
    return {
        "sampler": (lambda f, x: as_transition(f.sampler())(KEY, x), forecaster, data[0, 0]),
        "denoiser": step(
            denoiser_loss,
            {"denoiser": forecaster.params["denoiser"]},
            data[0, :4].reshape(2, 2, 64, 64, 2),
        ),
        "controller": step(steering, controller.params, examples, jnp.zeros((SLOTS, 2, 64, 64, 2))),
    }


def products(platforms, program, *arguments):
    text = jax.export.export(jax.jit(program), platforms=platforms)(*arguments).mlir_module()
    return re.findall(r"stablehlo\.(?:convolution|dot_general).*", text)


@pytest.mark.parametrize(
    ("variant", "name"),
    [(":paper", "sampler"), (":paper", "denoiser"), (":paper", "controller"), ("", "sampler")],
)
def test_only_residual_branches_leave_full_precision(monkeypatch, variant, name):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    lines = products(["cuda", "tpu"], *programs(variant)[name])
    halved = [line for line in lines if "bf16" in line]
    assert any("convolution" in line for line in halved)
    assert all("HIGHEST" in line for line in lines if "bf16" not in line)
    # The CPU's gradient of a convolution multiplies by nine shifted copies of its channels.
    assert not any(
        re.search(r"dot_general.*x2304x", line) and "1024x2304" in line for line in lines
    )
    assert not any(re.search(r"x2xbf16", line) for line in halved)  # No state is ever halved.


def test_asking_jax_for_the_highest_precision_turns_bfloat16_off():
    with jax.default_matmul_precision("highest"):
        assert all("HIGHEST" in line for line in products(["tpu"], *programs("")["sampler"]))
