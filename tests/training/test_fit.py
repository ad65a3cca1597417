import logging
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from preview_da.errors import DivergenceError, StorageError
from preview_da.io.checkpoints import Checkpoints
from preview_da.training.fit import Schedule, fit

SCHEDULE = Schedule(steps=200, batch=5, learning_rate=0.05, ema=0.9, save_every=50)
TARGET = np.array([[1.0, -0.5], [0.25, 0.75]])


class Saver:
    def __init__(self, folder, stop_at=None):
        self.checkpoints, self.stop_at, self.steps = Checkpoints(folder), stop_at, []
        self.losses = []

    def restore(self, initial):
        return self.checkpoints.restore(initial)

    def save(self, state):
        self.checkpoints.save(int(state.step), state)

    def report(self, step, scalars):
        self.steps.append(step)
        self.losses.append(scalars["loss"])
        if step == self.stop_at:
            raise KeyboardInterrupt


def loss(params, target, key, x, carry):
    x = x + carry / 2 + jax.random.normal(key, x.shape)
    return jnp.sum(((params["matrix"] - target) @ x) ** 2), x


def regress(monitor, poison_at=None):
    def batches(step, rows=slice(None)):
        batch = np.random.default_rng(step).normal(size=(5, 2))[rows]
        return batch + (np.nan if step == poison_at else 0)

    params, carry = {"matrix": jnp.zeros((2, 2)), "empty": jnp.zeros(0)}, jnp.zeros((3, 5, 2))
    return fit(jax.random.key(0), loss, params, batches, SCHEDULE, TARGET, carry, monitor=monitor)


@pytest.fixture(scope="module")
def unbroken():
    return regress(None)["matrix"]


def test_fit_solves_a_regression(unbroken):
    np.testing.assert_allclose(unbroken, TARGET, atol=0.01)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, unbroken):
    with pytest.raises(KeyboardInterrupt):
        regress(Saver(tmp_path, stop_at=120))
    second = Saver(tmp_path)
    np.testing.assert_array_equal(regress(second)["matrix"], unbroken)
    assert second.steps[0] == 101


def test_a_non_finite_loss_stops_the_run_and_spares_its_checkpoints(tmp_path, unbroken):
    with pytest.raises(DivergenceError, match="step 100"):
        regress(Saver(tmp_path), poison_at=99)
    np.testing.assert_array_equal(regress(Saver(tmp_path))["matrix"], unbroken)


def test_a_patient_run_skips_bad_steps_unless_they_come_in_a_row():
    def run(patience, poisoned):
        def batches(step):
            return np.full((5, 2), np.nan if step in poisoned else 0, "float32")

        def forgetful(*arguments):
            return loss(*arguments[:-1], 0)[0], None

        schedule, params = replace(SCHEDULE, patience=patience), {"matrix": jnp.zeros((2, 2))}
        return fit(jax.random.key(0), forgetful, params, batches, schedule, TARGET)["matrix"]

    np.testing.assert_allclose(run(1, (20, 22)), TARGET, atol=0.01)
    with pytest.raises(DivergenceError, match="step 22"):
        run(1, (20, 21))


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path, unbroken, caplog, kept):
    def truncate(step):
        for path in (tmp_path / str(step)).rglob("*"):
            if path.is_file() and (not kept or path.parent.name == "d"):
                path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])

    logging.getLogger("preview_da").addHandler(caplog.handler)
    with pytest.raises(KeyboardInterrupt):
        regress(Saver(tmp_path, stop_at=120))
    truncate(100)
    second = Saver(tmp_path)
    np.testing.assert_array_equal(regress(second)["matrix"], unbroken)
    assert second.steps[0] == 51 and "100 is unreadable: resuming from step 50" in caplog.text
    truncate(150), truncate(200)
    with pytest.raises(StorageError, match="there is none before it"):
        regress(Saver(tmp_path))
