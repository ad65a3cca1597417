"""`train(record, forecaster=f)`, with forecasters that share no code with the project's."""

import exponax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import preview_da
from preview_da import InputError, Level, Sampler

SIZE, LENGTH, NOISE = 32, 22.0, 0.2
STEPPER = exponax.stepper.KuramotoSivashinskyConservative(1, LENGTH, SIZE, 0.5)
QUICK = {
    "controller.design": {"lookahead": 2, "reach": 2, "patterns": 4, "head_width": 8},
    "controller.design.reader_widths": (16, 16),
    "controller.design.planner_widths": (16,),
    "controller.schedule": {"steps": 700, "batch": 4},
}


def step(key, x):
    return STEPPER(x.T).T


def diffusion(deviation, steps=3):
    """Euler steps of the exact probability flow from N(0, 1) to N(step(x), deviation²)."""
    times = jnp.linspace(0, 1, steps + 1)

    def euler(key, z, level, mean):
        t = level.start
        gain = (t * deviation**2 - (1 - t)) / ((t * deviation) ** 2 + (1 - t) ** 2)
        drawn = z + (level.end - t) * (mean + gain * (z - t * mean))
        return drawn + (level.end == 1) * deviation * jax.random.normal(key, z.shape), None

    levels = Level(jnp.arange(steps), times[:-1], times[1:], jnp.linspace(-5, 5, steps))
    start = lambda key, mean: jax.random.normal(key, mean.shape)  # noqa: E731
    return Sampler(lambda x: step(None, x), start, levels, euler, lambda z, mean: z)


def record_of(transition, frames=1400):
    x = jax.random.normal(jax.random.key(0), (SIZE, 1))
    states = preview_da.rollout(jax.random.key(1), transition, x - x.mean(), frames + 200)[200:]
    coords = {"time": 0.5 * np.arange(frames), "x": np.arange(SIZE) * LENGTH / SIZE}
    return xr.Dataset({"u": (("time", "x"), np.asarray(states[..., 0]))}, coords)


@pytest.mark.parametrize("kind", ["stepper", pytest.param("diffusion", marks=pytest.mark.slow)])
def test_the_controller_beats_oi_on_the_same_forecaster(tmp_path, kind):
    forecaster = step if kind == "stepper" else diffusion(0.01)
    record = record_of(step if kind == "stepper" else preview_da.as_transition(forecaster))
    record, truth = record.isel(time=slice(1200)), record.isel(time=slice(1200, None))
    preview_da.train(record, forecaster=forecaster, settings=QUICK).save(tmp_path / "model.npz")

    with pytest.raises(InputError, match="load it with that `forecaster`"):
        preview_da.load(tmp_path / "model.npz")
    with pytest.raises(InputError, match="another forecaster"):
        preview_da.load(tmp_path / "model.npz", forecaster=lambda key, x: 1.01 * step(key, x))
    model = preview_da.load(tmp_path / "model.npz", forecaster=forecaster)
    seen = truth.u[2::2, ::4] + NOISE * np.random.default_rng(0).normal(size=(99, 8))
    errors = {
        method: preview_da.verify(
            model.assimilate(seen.assign_attrs(noise_std=NOISE), truth.isel(time=0), method=method),
            truth,
            skip=20,
        )
        .u.sel(score="rmse")
        .item()
        for method in ("control", "oi")
    }
    assert errors["control"] < errors["oi"] < 1.5 * NOISE, errors


def test_a_forecaster_sees_the_record_s_own_order_and_a_random_one_keeps_its_spread():
    """Each field drifts along an axis of its own, so any mix-up of the order shows."""

    def drift(key, x):
        moved = jnp.stack([jnp.roll(x[..., 0], 1, 0), jnp.roll(x[..., 1] - 280, 1, 1)], -1)
        return 0.96 * moved + jnp.array([0, 280]) + 0.28 * jax.random.normal(key, x.shape)

    x = np.asarray(preview_da.rollout(jax.random.key(0), drift, jnp.full((6, 5, 2), 280.0), 600))[
        300:
    ]
    fields = {name: (("time", "y", "x"), x[..., i]) for i, name in enumerate(("wind", "heat"))}
    record = xr.Dataset(fields, {"y": np.arange(6.0)[::-1]})
    model = preview_da.Model.of(record, forecaster=drift).train(["forecaster"])
    forecast = model.forecast(record.isel(time=[7]).assign_coords(time=[7]), members=400).isel(
        time=1
    )
    assert list(forecast.data_vars) == ["wind", "heat"] and forecast.wind.dims == (
        "member",
        "y",
        "x",
    )
    np.testing.assert_allclose(
        forecast.wind.mean("member"), 0.96 * np.roll(x[7, ..., 0], 1, 0), atol=0.07
    )
    assert float(forecast.heat.std("member").mean()) == pytest.approx(0.28, rel=0.06)

    for wrong, message in [
        (lambda key, x: x[..., ::-1], "no better than chance"),
        (lambda key, x: x[1:], r"returns the shape \[5, 5, 2\]"),
        (lambda key, x: np.asarray(x), "must be a JAX function"),
    ]:
        with pytest.raises(InputError, match=message):
            preview_da.train(record, forecaster=wrong)
