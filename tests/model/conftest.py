import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import preview_da
from preview_da.io.writing import to_dataset

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The current folder, holding what `fixtures/make_version_1.py` made."""
    with tarfile.open(FIXTURES / "version_1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def ring():
    return preview_da.load("kuramoto_sivashinsky")


@pytest.fixture(scope="session")
def truth(ring):
    states = preview_da.trajectory(jax.random.key(11), ring.system.simulator, 61)
    return to_dataset(np.asarray(states), ring.system.domain)


@pytest.fixture(scope="session")
def reports(truth):
    """32 stations at every second frame, with noise 0.1."""
    seen = truth.isel(time=slice(2, None, 2), x=slice(None, None, 8))
    table = seen.to_dataarray().to_dataframe("value").reset_index()
    noise = np.random.default_rng(0).normal(0, 0.1, len(table))
    return table.assign(value=table.value + noise, std=0.1, station=np.arange(len(table)) % 32)
