"""The shipped controllers that remember, on trajectories simulated here."""

import jax
import numpy as np
import pandas as pd
import pytest

import preview_da
from preview_da import metrics
from preview_da.assimilation.base import assimilate
from preview_da.assimilation.control import preview_control
from preview_da.io.models import shipped
from preview_da.io.writing import to_dataset
from preview_da.memory.sketch import sketch_of
from preview_da.observations.tasks import Task

KEY, SKIP = jax.random.key(5), 60


def test_on_lorenz_96_it_beats_the_best_published_filter():
    """Bach et al. (arXiv 2504.17836) have 1.04 to 1.11, and 1.30 for a LETKF of 100 members."""
    forecaster, controller = shipped("lorenz96")
    truth = np.asarray(preview_da.trajectory(KEY, forecaster.system.simulator, 3001))
    seen = Task.named("snapshot_s4").observe(truth[1:], 1.0, np.random.default_rng(0))
    method = preview_control(forecaster.backbone().sampler, controller.policy(forecaster))
    x, found = jax.jit(lambda seen: assimilate(KEY, method, truth[0], seen))(seen)
    errors, stds = (np.sqrt(np.mean(a[100:] ** 2, (1, 2))) for a in (x - truth[1:], found["std"]))
    assert errors.mean() < 0.95
    assert metrics.rmsd(stds) == pytest.approx(metrics.rmsd(errors), rel=0.15)
    assert np.corrcoef(errors, stds)[0, 1] > 0.4
    assert errors[-1000:].mean() < 1.15 * errors[:1000].mean()


@pytest.fixture(scope="module")
def sketched():
    forecaster, controller = shipped("kolmogorov", general=True)
    backbone, states = (
        forecaster.backbone(),
        preview_da.trajectory(KEY, forecaster.system.simulator, 2),
    )
    sketch = sketch_of(controller.params["given"]["core"], backbone, controller.design.sketch_steps)
    return jax.jit(sketch.many), backbone, states


def test_the_sketch_follows_the_differences_between_forecasts(sketched):
    sketch, backbone, (x, following) = sketched
    pair = np.stack([x, x + 0.1 * (following - x)])
    ours, theirs = (np.diff(f(pair), axis=0) for f in (sketch, jax.jit(jax.vmap(backbone.mean))))
    assert metrics.rmsd(ours - theirs) < 0.15 * metrics.rmsd(theirs)


def test_the_sketch_is_stable_in_a_flow_of_rare_speed(sketched):
    sketch, backbone, (x, _) = sketched
    x = x * 6.5 / np.linalg.norm(backbone.scales.normalise(x), axis=-1).max()
    pair = np.stack([x, x + 0.01 * jax.random.normal(KEY, x.shape)])
    assert metrics.rmsd(np.diff(sketch(sketch(pair)), axis=0)) < 0.03


@pytest.fixture(scope="module")
def ring():
    return preview_da.load("kuramoto_sivashinsky")


@pytest.fixture(scope="module")
def truth(ring):
    states = preview_da.trajectory(KEY, ring.system.simulator, 241)
    return to_dataset(np.asarray(states), ring.system.domain)


@pytest.fixture(scope="module")
def reports(truth):
    """40 stations at every second frame, with noise 0.1."""
    seen = truth.isel(time=slice(2, None, 2), x=slice(None, 240, 6))
    table = seen.to_dataarray().to_dataframe("value").reset_index()
    noise = np.random.default_rng(0).normal(0, 0.1, len(table))
    return table.assign(value=table.value + noise, std=0.1, station=np.arange(len(table)) % 40)


@pytest.fixture(scope="module")
def single(ring, truth, reports):
    return ring.assimilate(reports, truth.isel(time=0))


def rms(values):
    return float(np.sqrt(np.square(values.isel(time=slice(SKIP, None))).mean()))


def test_it_knows_its_error_and_gains_from_the_preview(ring, truth, reports, single):
    filtered = ring.assimilate(reports, truth.isel(time=0), lookahead=0)
    assert rms(single.u - truth.u) < 0.9 * rms(filtered.u - truth.u) < 0.04
    for analysis in single, filtered:
        assert rms(analysis.u_std) == pytest.approx(rms(analysis.u - truth.u), rel=0.25)
    assert not single.u_std[0].any()


def test_members_have_the_single_run_s_mean_and_spread(ring, truth, reports, single):
    members = ring.assimilate(reports, truth.isel(time=0), members=16).u
    np.testing.assert_allclose(members.mean("member"), single.u, atol=1e-3)
    assert rms(members.std("member", ddof=1)) == pytest.approx(rms(single.u_std), rel=0.15)


def test_it_says_where_it_knows_little(ring, truth, reports, caplog):
    try:
        analysis = ring.assimilate(reports.assign(value=reports.value.where(reports.x < 30)))
    except preview_da.LostTrackError as error:
        analysis = error.analysis
    unseen, error = analysis.x > 36, analysis.u - truth.u
    assert rms(analysis.u_std[:, unseen]) > 5 * rms(analysis.u_std[:, 24:96])
    assert rms(analysis.u_std[:, unseen]) == pytest.approx(rms(error[:, unseen]), rel=0.45)
    assert analysis.expected_error > 0.3 and "leave much unknown" in caplog.text


@pytest.mark.parametrize("stated", [0.03, 0.3])
def test_a_wrongly_stated_error_costs_little(ring, truth, reports, single, stated):
    analysis = ring.assimilate(reports.assign(std=stated), truth.isel(time=0))
    assert rms(analysis.u - truth.u) < 1.12 * rms(single.u - truth.u)


def test_biases_are_learned_and_listed(tmp_path, ring, truth, reports, single):
    biased = reports.assign(value=reports.value + 0.4 * (reports.station % 10 == 0))
    analysis = ring.assimilate(biased, truth.isel(time=0), table=tmp_path / "table.csv")
    assert rms(analysis.u - truth.u) < 1.12 * rms(single.u - truth.u)
    table = pd.read_csv(tmp_path / "table.csv")
    first, last = (table[table.time == time] for time in (table.time.min(), table.time.max()))
    is_biased = first.station % 10 == 0  # The first arrival is analysed again, with what it showed.
    assert first.learned_bias[is_biased].mean() == pytest.approx(0.4, abs=0.2)
    assert first.learned_bias[~is_biased].abs().max() < 0.05
    np.testing.assert_allclose(last.learned_bias, 0.4 * (last.station % 10 == 0), atol=0.07)
    assert last.learned_error.mean() == pytest.approx(0.1, rel=0.1)
