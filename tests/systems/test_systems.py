import jax
import jax.numpy as jnp
import jax_cfd.base as cfd
import numpy as np
import pytest

from preview_da.systems.base import trajectory
from preview_da.systems.kolmogorov import dissipation, finite_volume, kolmogorov, vorticity
from preview_da.systems.kuramoto_sivashinsky import kuramoto_sivashinsky
from preview_da.systems.lorenz96 import lorenz96
from preview_da.systems.van_leer import convection
from preview_da.transitions import rollout

KEY = jax.random.key(0)


def test_kolmogorov_flow_spins_up_to_the_laminar_solution():
    size, viscosity, frames = 64, 0.1, 30
    step = finite_volume(size, viscosity)
    states = jax.jit(lambda x: rollout(KEY, step, x, frames))(jnp.zeros((size, size, 2)))
    y, t = (np.arange(size) + 0.5) * 2 * np.pi / size, 0.2 * np.arange(1, frames + 1)
    rate = 16 * viscosity + 0.1
    u = -np.expm1(-rate * t)[:, None] / rate * np.sin(4 * y)
    np.testing.assert_allclose(states[:, 5, :, 0], u, atol=0.008)
    np.testing.assert_allclose(states[..., 1], 0, atol=1e-5)


def test_our_van_leer_advection_is_that_of_jax_cfd():
    grid, dt = cfd.grids.Grid((16, 16), domain=((0, 2), (0, 2))), 0.01
    v = cfd.initial_conditions.filtered_velocity_field(KEY, grid, 3.0, 20)
    theirs = jax.jit(lambda v: [cfd.advection.advect_van_leer_using_limiters(u, v, dt) for u in v])
    ours = convection((v[0].data, v[1].data), 2 / 16, dt)
    np.testing.assert_allclose(ours, [term.data for term in theirs(v)], atol=1e-4)


def test_the_coarse_solver_follows_the_simulator():
    system = kolmogorov(spin_up=8)
    x, following = jax.jit(lambda key: trajectory(key, system.simulator, 2))(KEY)
    error = jax.jit(system.solver)(x) - following
    assert error.std() < 0.04 * (following - x).std()


def test_vorticity_and_dissipation_of_a_shear_flow():
    y = np.broadcast_to(np.arange(64) * 2 * np.pi / 64, (64, 64))
    x = np.stack([np.sin(y), 0 * y], -1)
    np.testing.assert_allclose(vorticity(x)[..., 0], np.cos(y) * np.sin(y[0, 1]), atol=1e-6)
    assert dissipation(x, 0.01) == pytest.approx(0.01 / 2, rel=0.01)


def test_lorenz96_has_its_known_climate():
    states = trajectory(KEY, lorenz96().simulator, 5000)
    assert states.mean() == pytest.approx(2.34, abs=0.06)
    assert states.std() == pytest.approx(3.64, abs=0.06)


def test_small_kuramoto_sivashinsky_waves_grow_at_the_linear_rate():
    system = kuramoto_sivashinsky()
    for k in (0.25, 0.75, 1.25):
        x = 1e-5 * np.sin(k * system.domain.coords["x"])[:, None]
        np.testing.assert_allclose(
            system.simulator.transition(KEY, x), x * np.exp(k**2 - k**4), atol=1e-9
        )
