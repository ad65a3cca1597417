"""The algebra of the error modes, against the Kalman filter's."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from preview_da import InputError
from preview_da.geometry import Geometry
from preview_da.memory.belief import Lesson
from preview_da.memory.hindsight import Entry, Hindsight, Trail
from preview_da.memory.nodes import EVENING, Nodes, _sample
from preview_da.networks.memory import Hybrid
from preview_da.observations.streams import on_grid
from preview_da.settings.training import Design

RING, EVERYWHERE = Geometry((12,), (True,)), 1e4


def arrival_of(values, noise=1.0):
    return jax.tree.map(jnp.asarray, on_grid([np.eye(len(values))], values[None], noise))[0]


def test_without_localisation_the_transform_is_near_the_etkf_s():
    rng = np.random.default_rng(0)
    modes, innovation = 0.3 * rng.normal(size=(5, 12, 1)), rng.normal(size=(12, 1))
    found = Nodes(RING, EVERYWHERE).transform(arrival_of(innovation), modes, innovation)
    y = modes[..., 0]
    exact = np.linalg.inv(scipy.linalg.sqrtm(np.eye(5) + EVENING * y @ y.T))
    np.testing.assert_allclose(np.linalg.eigvals(found.mixing[0] @ np.linalg.inv(exact)), 1, 0.1)


def test_a_report_shrinks_only_the_modes_near_it():
    nodes, values = Nodes(Geometry((48,), (False,)), 4.0), np.full((48, 1), np.nan)
    values[5] = 0
    modes = 0.5 * np.random.default_rng(0).normal(size=(6, 48, 1))
    mixing = nodes.transform(arrival_of(values), modes, np.zeros((48, 1))).mixing
    shrunk = np.asarray(nodes.mixed(modes, mixing))
    np.testing.assert_allclose(shrunk[:, 16:], modes[:, 16:], atol=1e-5)
    before = np.sum(modes[:, 5] ** 2)
    assert np.sum(shrunk[:, 5] ** 2) == pytest.approx(before / (1 + EVENING * before), rel=0.2)


@given(st.integers(3, 20), st.integers(3, 20), st.booleans(), st.floats(1, 30))
def test_equal_weights_at_all_nodes_are_one_mixture(rows, columns, wraps, half_width):
    nodes = Nodes(Geometry((rows, columns), (wraps, not wraps)), half_width)
    modes = np.random.default_rng(0).normal(size=(2, rows, columns, 2))
    weights = np.tile([2.0, -1.0], (len(nodes.positions), 1))
    np.testing.assert_allclose(nodes.weighted(modes, weights), 2 * modes[0] - modes[1], atol=1e-4)


@pytest.mark.parametrize("share", [0.02, 0.5, 1.0])
def test_a_sample_of_an_arrival_stands_for_all_of_it(share):
    mask = np.random.default_rng(0).random(4000) < share
    index, worth = map(np.asarray, _sample(jnp.asarray(mask), 256))
    read = index[worth > 0]
    assert mask[read].all() and worth.sum() == pytest.approx(mask.sum(), rel=1e-4)
    assert len(set(read)) > 0.9 * len(read)
    assert np.mean(read % 2) == pytest.approx(np.mean(np.flatnonzero(mask) % 2), abs=0.1)


def test_with_one_node_and_no_patterns_the_increment_is_the_kalman_filter_s():
    rng, network = np.random.default_rng(0), Hybrid(1, 2, Nodes(RING, EVERYWHERE))
    modes, (innovation, state) = (rng.standard_normal((n, 12, 1), "float32") for n in (3, 2))
    seen = (np.arange(12) % 3 == 0)[:, None]

    def solve(key):
        inputs = state, state, jnp.ones(1), modes, 0.0, seen * innovation, lambda x: seen * x
        return network.init_with_output(key, *inputs)[0]

    found, y = jax.jit(solve)(jax.random.key(0)), modes[:, ::3, 0]
    weights = np.linalg.solve(np.eye(3) + y @ y.T, y @ innovation[::3, 0])
    np.testing.assert_allclose(found.weights[0], weights, atol=1e-4)
    np.testing.assert_allclose(found.increment[:, 0], weights @ modes[..., 0], atol=1e-4)


def test_hindsight_is_the_smoother_that_transforms_earlier_frames_at_each_arrival():
    rng = np.random.default_rng(0)
    first = Lesson(np.eye(3)[None], np.zeros((1, 3, 1)), 0.0, 0.0)
    waiting, modes = Hindsight.of(Entry(None, first, {}, None), 1), rng.normal(size=(12, 3))
    mean, transformed = np.zeros((12, 1)), modes
    for mixing, weights in zip(rng.normal(size=(3, 3, 3)), rng.normal(size=(3, 3, 1)), strict=True):
        mean, transformed = mean + transformed @ weights, transformed @ mixing
        sums = waiting.sums_after(Lesson(mixing[None], weights[None], 0.0, 0.0))
        waiting = Hindsight(waiting.ring._replace(lesson=Lesson(*sums, 0.0, 0.0)))
    np.testing.assert_allclose(modes @ sums[0][0, 0], transformed, atol=1e-4)
    np.testing.assert_allclose(modes @ sums[1][0, 0], mean, atol=1e-4)


def test_a_trail_follows_the_flow_until_it_meets_an_arrival():
    trail = Trail(RING.cells[None], jnp.zeros(1, int), jnp.zeros(1, bool))
    for arrived in (False, False, True, False, True):
        waiting = Hindsight(Entry(None, None, {}, trail))
        trail = waiting.trails_after(RING, RING.cells + 1.5, jnp.array(arrived))
    np.testing.assert_allclose(trail.positions[0], RING.cells + 4.5)
    assert trail.lead[0] == 3 and trail.ended[0]


@pytest.mark.parametrize("change", [{"modes": 1, "patterns": 2}, {"modes": 8}, {"latent": 4}])
def test_a_design_that_cannot_work_is_refused(change):
    with pytest.raises(InputError, match="modes"):
        replace(Design(), **change)
