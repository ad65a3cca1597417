import pytest

from benchmarks.published import CASES, analysis_rmse


@pytest.mark.parametrize("name", CASES)
def test_within_a_tenth_of_the_score_that_dapper_publishes(name):
    assert analysis_rmse(CASES[name], 2000) == pytest.approx(CASES[name].published, rel=0.1)
