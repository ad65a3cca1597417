import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preview_da.parallel import branch, prefetched, side_by_side
from preview_da.training.sharding import Shards

CALLS = []


@jax.jit
def doubled_where(conditions, values):
    def one(condition, x):
        def costly():
            jax.debug.callback(lambda: CALLS.append(1))
            return 2 * x

        return branch(condition, costly, lambda: x)

    return side_by_side(one, conditions, values)


@given(st.lists(st.booleans(), min_size=4, max_size=4))
def test_a_batch_runs_a_branch_only_if_one_example_takes_it(conditions):
    CALLS.clear()
    found = doubled_where(np.array(conditions), np.arange(4.0))
    jax.effects_barrier()
    np.testing.assert_array_equal(found, np.arange(4) * np.add(conditions, 1))
    assert len(CALLS) == any(conditions)


@pytest.mark.parametrize("together", [False, True])
def test_the_gradient_of_a_batch_follows_each_example_s_own_branch(together, monkeypatch):
    monkeypatch.setattr("preview_da.parallel.CACHED_VALUES", 0)

    def loss(weight, frozen, x, other):
        return branch(x > 0, lambda: weight**2 * x, lambda: weight * x), x + other

    x, shards = jnp.array([-1.0, 2, 4]), Shards(3, together=together)
    (value, gradient), outputs = shards.gradient(loss, (3.0, None), x, x)
    np.testing.assert_allclose([value, gradient], [(-3 + 9 * 6) / 3, (-1 + 6 * 6) / 3], 1e-6)
    np.testing.assert_array_equal(outputs, 2 * x)


def test_prefetching_keeps_the_order_and_raises_in_place():
    results = prefetched(lambda i: 6 // i, [1, 2, 3, 6, 0, 1])
    assert [next(results) for _ in range(4)] == [6, 3, 2, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)
