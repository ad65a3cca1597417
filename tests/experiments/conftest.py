import jax
import numpy as np
import pytest

from experiments.main import main
from preview_da.io.writing import to_dataset
from preview_da.systems.base import trajectory
from preview_da.systems.kolmogorov import kolmogorov


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the program in an empty folder. Returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["main", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def flow():
    system = kolmogorov()
    states = trajectory(jax.random.key(7), system.simulator, 61)
    return to_dataset(np.asarray(states), system.domain)
