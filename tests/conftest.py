import os
from dataclasses import replace

import jax
import jax.flatten_util
import jax.numpy as jnp
import pytest
from hypothesis import settings

from experiments.main import main
from preview_da.assimilation.controller import Design, init_controller
from preview_da.generative.forecaster import Architecture, init_forecaster
from preview_da.systems.kuramoto_sivashinsky import kuramoto_sivashinsky

settings.register_profile("quick", max_examples=15, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Parallel workers inherit these: one BLAS thread, and programs compiled fast and once."""
    quick = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    os.environ.setdefault("XLA_FLAGS", f"{quick} --xla_cpu_opt_preset=FAST_COMPILE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.rootpath / ".pytest_cache/jax"))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the program in an empty folder. Returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["main", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


def shaken(params, size=0.05):
    """Random weights, so that no zero-initialised layer hides a fault."""
    flat, restore = jax.flatten_util.ravel_pytree(params)
    return restore(flat + size * jax.random.normal(jax.random.key(1), flat.shape))


@pytest.fixture(scope="session")
def forecaster():
    system = replace(kuramoto_sivashinsky(size=16, length=22.0), velocity=lambda x: x / 2)
    architecture = Architecture(substeps=2, widths=(4,), blocks=1, denoiser_widths=(4,))

    @jax.jit
    def make(key):
        model = init_forecaster(key, system, architecture)
        small = jnp.full(1, 0.1)
        scales = model.scales._replace(guess=small, residual=small, detail=100 * small)
        return replace(model, params=shaken(model.params), scales=scales)

    return make(jax.random.key(0))


@pytest.fixture(scope="session")
def design():
    widths = {"reader_widths": (4,), "planner_widths": (4,), "head_width": 4}
    return Design(lookahead=3, reach=3, patterns=2, **widths)


@pytest.fixture(scope="session")
def untrained_controller(forecaster, design):
    return jax.jit(init_controller, static_argnums=1)(jax.random.key(0), design, forecaster)


@pytest.fixture(scope="session")
def controller(untrained_controller):
    return jax.jit(shaken)(untrained_controller)
