import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from preview_da.basis import fourier, resize_modes
from preview_da.transitions import block_mean, rollout


def test_a_rollout_can_be_cut_anywhere():
    key = jax.random.key(0)

    def walk(key, x):
        return x + jax.random.normal(key, x.shape)

    whole = rollout(key, walk, jnp.zeros(2), 7)
    np.testing.assert_array_equal(rollout(key, walk, whole[2], 4, start=3), whole[3:])


def test_block_mean():
    x = np.arange(16.0).reshape(4, 4, 1)
    np.testing.assert_array_equal(block_mean(x, 2)[..., 0], [[2.5, 4.5], [10.5, 12.5]])


@given(st.sampled_from([(7, 8), (8, 5)]), st.sampled_from([(6, 9), (12, 10)]))
def test_resizing_modes_resamples_a_smooth_field(old, new):
    def field(grid):
        x, y = np.meshgrid(*(2 * np.pi * np.arange(n) / n for n in grid), indexing="ij")
        return (np.sin(2 * x - y) + np.cos(x + 2 * y) + 1)[..., None]

    resampled = fourier(new).field(resize_modes(fourier(old).modes(field(old)), old, new))
    np.testing.assert_allclose(resampled, field(new), atol=1e-5)
