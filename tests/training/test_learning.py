"""The whole recipe on a small Kuramoto–Sivashinsky system."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from preview_da import metrics
from preview_da.assimilation.base import assimilate, free_forecast
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.controller import Design
from preview_da.generative.forecaster import Architecture
from preview_da.generative.sampler import as_transition
from preview_da.observations.tasks import Task
from preview_da.systems.base import trajectory
from preview_da.systems.kuramoto_sivashinsky import kuramoto_sivashinsky
from preview_da.training.controller import Objective, train_controller
from preview_da.training.episodes import SLOTS, Curriculum, episodes, observers
from preview_da.training.fit import Schedule
from preview_da.training.forecaster import Recipe, train_forecaster

KEY = jax.random.key(0)
SYSTEM = kuramoto_sivashinsky(size=32, length=22.0)


@pytest.fixture(scope="module")
def data():
    return np.asarray(
        jax.vmap(lambda key: trajectory(key, SYSTEM.simulator, 201))(jax.random.split(KEY, 9))
    )


def test_training_gives_a_calibrated_forecaster_and_a_controller_that_keeps_track(data):
    truth, *data = data
    architecture = Architecture(substeps=2, widths=(8,), blocks=0, denoiser_widths=(8,))
    short = Schedule(50, 4, 0.003)
    recipe = Recipe(Schedule(300, 4, 0.01), Schedule(0), short, short, frames=2)
    untold = replace(SYSTEM, fixed_mean=False)
    forecaster = train_forecaster(untold, architecture, recipe, data, data)
    assert abs(forecaster.mean()(truth[0] + 0.5).mean()) < 1e-4
    transition = as_transition(forecaster.sampler())
    draws = jax.jit(jax.vmap(jax.vmap(transition), (0, None)))(
        jax.random.split(KEY, (8, 200)), truth[:-1]
    )
    assert metrics.rmsd(draws.mean(0) - truth[1:]) < 0.2 * metrics.rmsd(np.diff(truth, axis=0))
    assert metrics.spread_skill(np.asarray(draws), truth[1:]) == pytest.approx(1, abs=0.3)

    design = Design(reader_widths=(16,), planner_widths=(16,), head_width=8)
    curriculum, schedule = Curriculum(("masked_s2",)), Schedule(400, 4, 0.01)
    controller = train_controller(forecaster, design, Objective(), curriculum, schedule, data, data)

    seen = Task.named("masked_s2").observe(truth[1:])
    steered = preview_control(forecaster.sampler(), controller.policy(forecaster))
    errors = [
        metrics.rmsd(assimilate(KEY, method, truth[0], seen).x - truth[1:])
        for method in (steered, free_forecast(transition))
    ]
    assert errors[0] < 0.1 * errors[1]


@pytest.mark.parametrize("tasks", [("masked_s4", "downsample_x2"), ("random",)])
def test_each_window_continues_its_episode_and_what_it_previewed(data, tasks):
    curriculum = Curriculum(tasks, episode=3)
    batches = episodes(data, curriculum, observers(curriculum, SYSTEM, 1.0), 3, 2, SYSTEM)
    assert all(batches(step).fresh.all() for step in range(SLOTS))
    for step in range(3 * SLOTS):
        now, later = batches(step), batches(step + SLOTS)
        continues = (now.truth[:, -1] == later.truth[:, 0]).all((1, 2))
        np.testing.assert_array_equal(continues, ~later.fresh)
        previewed = now.observations.values[continues, 4:]
        again = later.observations.values[continues, : previewed.shape[1]]
        np.testing.assert_array_equal(previewed, again)
