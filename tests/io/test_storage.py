import json

import jax.numpy as jnp
import numpy as np
import pytest

from preview_da.errors import InputError
from preview_da.io import weights
from preview_da.io.files import atomic
from preview_da.io.trajectories import load_trajectories, simulate
from preview_da.systems.lorenz96 import lorenz96


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "result").write_text("old")
    with pytest.raises(OSError), atomic(tmp_path / "result") as partial:
        partial.write_text("half")
        raise OSError
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"result": "old"}


def test_simulation_resumes_and_splits_share_no_trajectory(tmp_path):
    system = lorenz96(size=8, spin_up=10)
    paths = simulate(tmp_path, system, "train", 3, 4, seed=0)
    before, written = load_trajectories(paths, system), paths[0].stat().st_mtime_ns
    paths[1].unlink()
    after = load_trajectories(simulate(tmp_path, system, "train", 3, 4, seed=0), system)
    np.testing.assert_array_equal(before, after)
    assert paths[0].stat().st_mtime_ns == written
    test = load_trajectories(simulate(tmp_path, system, "test", 3, 4, seed=0), system)
    assert len({x.tobytes() for x in before + test}) == 6


def test_weights_round_trip_and_know_their_settings(tmp_path):
    tree, path = {"a": jnp.arange(3.0), "b": (jnp.eye(2),)}, tmp_path / "w.npz"
    weights.write(
        weights.pack(path, tree, "toy", {"net": {"widths": (1, 2), "beta": float("inf")}})
    )
    file = weights.open_weights(path)
    assert weights.digest(file.load(tree)) == weights.digest(tree) == file.record["hash"]
    assert file.differences({"net": {"widths": (1, 3), "beta": float("inf")}}) == [
        "net.widths is [1, 3], not [1, 2]"
    ]
    with pytest.raises(InputError, match="another network"):
        file.load(tree | {"a": jnp.arange(4.0)})
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="not a readable weight file"):
        weights.open_weights(path)
    np.savez(path, **{weights.RECORD: json.dumps({"format_version": 99})})
    with pytest.raises(InputError, match="newer"):
        weights.open_weights(path)
