from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preview_da.assimilation.innovations import innovations
from preview_da.generative.backbone import Scales
from preview_da.geometry import Geometry
from preview_da.observations.preview import furthest_lead, look_ahead, nearest
from preview_da.observations.streams import on_grid, previews
from preview_da.observations.tasks import Task
from preview_da.systems.lorenz96 import lorenz96
from preview_da.transitions import block_mean

TRUTH = np.random.default_rng(0).normal(size=(8, 8, 8, 2)).astype("float32")


def test_tasks_observe_what_their_names_say():
    masked, means = (Task.named(name).observe(TRUTH) for name in ("masked_s4", "downsample_x2"))
    np.testing.assert_array_equal(np.flatnonzero(masked.arrived) + 1, [4, 8])
    np.testing.assert_array_equal(masked.values[3], TRUTH[3, ::4, ::4])
    assert means.arrived.all()
    np.testing.assert_allclose(means.values[0], block_mean(TRUTH[0], 2), atol=1e-6)


@pytest.mark.parametrize("name", ["masked_s2", "downsample_x4"])
@pytest.mark.parametrize("rows", [None, (8, 8)])
def test_cost_and_lifting_of_a_uniform_error(name, rows):
    seen = Task.named(name).observe(TRUTH, rows=rows)
    np.testing.assert_allclose(seen.costs(TRUTH + 0.5), 0.25 * seen.arrived, atol=1e-6)
    backbone = SimpleNamespace(scales=Scales(np.zeros(2), *np.ones((3, 2))), relative_error=0.1)
    lifted = innovations(backbone, seen[3], TRUTH[3], lambda x: x).misfit(TRUTH[3] + 0.5)
    covered = np.ones((8, 8, 2)) if "down" in name else np.kron(np.ones((4, 4)), [[1, 0], [0, 0]])
    np.testing.assert_allclose(lifted[..., 0], -0.5 * np.atleast_3d(covered)[..., 0], atol=1e-5)


def test_a_masked_nan_does_not_reach_the_gradient():
    seen = on_grid([np.eye(2)], np.array([[[1.0], [np.nan]]]))
    seen = replace(seen, values=np.array([[[1.0], [np.nan]]]))
    gradient = jax.grad(lambda x: seen.costs(x).sum())(jnp.zeros((1, 2, 1)))
    np.testing.assert_array_equal(gradient.ravel(), [-2, 0])


@given(st.lists(st.booleans(), min_size=8, max_size=8), st.sampled_from([0, 3]), st.integers(1, 2))
def test_the_preview_is_the_nearest_arrivals_within_the_lookahead(arrived, lookahead, count):
    values = np.where(arrived, np.arange(8.0), np.nan).reshape(8, 1, 1)
    seen = on_grid([np.eye(1)], values)
    used = [0]
    for frame in range(8):
        preview = nearest(previews(seen, lookahead)(frame), count)
        expected = [j for j in np.flatnonzero(arrived) if 0 <= j - frame <= lookahead][:count]
        assert preview.arrivals.values[preview.active].ravel().tolist() == expected
        assert (preview.leads[preview.active] + frame).tolist() == expected
        used += [j - frame for j in expected]
    assert furthest_lead(seen, lookahead, count) == max(used)


def test_interpolation_wraps_or_holds_at_the_edges():
    x = np.add.outer(10 * np.arange(4.0), np.arange(3.0))[..., None]
    positions = np.array([[1.25, 0.5], [3.5, 0.0], [0.0, 7.0]])
    np.testing.assert_allclose(
        Geometry((4, 3), (True, False)).read(x, positions).ravel(), [13, 15, 2]
    )


def test_look_ahead_follows_an_accelerating_flow():
    system = replace(lorenz96(size=4), velocity=lambda x: x)
    x, leads = jnp.ones((4, 1)), jnp.array([0, 1, 3])
    states, positions = look_ahead(system, lambda x: x + 1, x, leads, 3, lambda x: x)
    np.testing.assert_allclose(states[:, 0, 0], [1, 2, 4])
    np.testing.assert_allclose(positions[:, 2, 0], [2, 3.5, 9.5], rtol=1e-6)
