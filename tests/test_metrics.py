import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preview_da import metrics
from preview_da.basis import Basis
from preview_da.systems.kolmogorov import kolmogorov


@pytest.mark.parametrize("size", [2, 10])
def test_calibrated_gaussian_ensembles(size):
    truth, *members = np.random.default_rng(0).normal(size=(size + 1, 200_000))
    assert metrics.crps(np.array(members), truth).mean() == pytest.approx(np.pi**-0.5, rel=0.01)
    assert metrics.spread_skill(np.array(members), truth) == pytest.approx(1, rel=0.01)


@given(st.integers(3, 9), st.integers(3, 9), st.integers(0, 99))
def test_the_spectrum_sums_to_the_energy(nx, ny, seed):
    x = np.random.default_rng(seed).normal(size=(3, nx, ny, 2))
    assert metrics.spectrum(x, 2).sum() == pytest.approx((x**2).sum(-1).mean() / 2)


def test_the_spectrum_between_walls_sees_no_jump_at_the_ends():
    """One and a half waves of a cosine, which wrapping around would spread over every shell."""
    x = np.cos(3 * np.pi * (np.arange(32) + 0.5) / 32)[None, :, None]
    np.testing.assert_allclose(
        metrics.spectrum(x, Basis((32,), (False,))), np.eye(17)[2] / 4, atol=1e-9
    )


def test_decorrelation_counts_frames_before_the_first_drop():
    phase = np.linspace(0, 2 * np.pi, 50, endpoint=False)
    x = np.sin(phase + np.arccos([[1], [0.95], [0.85], [0.99]]))
    assert metrics.decorrelation_frames(x, np.sin(phase + np.zeros((4, 1)))) == 2
    assert metrics.decorrelation_frames(x, x) == 4


def test_scores_of_a_flow_that_is_a_tenth_too_strong():
    system = kolmogorov(size=16)
    truth = np.random.default_rng(0).normal(size=(2, 3, 16, 16, 2))
    scores = metrics.scores(1.1 * truth[:, None], truth, system)
    values = {name: score["value"] for name, score in scores.items()}
    assert values["velocity_rmsd"] == pytest.approx(0.1 * np.sqrt(np.mean(truth**2)))
    assert values["vorticity_rmsd"] == pytest.approx(0.1, rel=0.05)
    assert values["total_variation_error"] == pytest.approx(0.1)
    assert values["dissipation_error"] == pytest.approx(0.21, rel=1e-3)
    assert values["spectrum_error"] == pytest.approx(0.21)
