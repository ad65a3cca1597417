"""Stochastic Navier–Stokes: a flow for its fields, and Föllmer forecasts at lag 2."""

from ml_collections import ConfigDict

__all__ = ["control", "super_resolution", "paper"]


def configure(config: ConfigDict) -> None:
    config.experiment, config.train = "flow", "flow,forecaster"
    config.system = ConfigDict(
        dict(name="stochastic_navier_stokes", size=64, refinement=2, viscosity=1e-3, interval=2.0)
    )
    config.data.train.update(count=16, frames=256)
    config.data.validation.update(count=2, frames=256)
    config.test.update(count=2, frames=256)
    config.sampler.steps = 10
    config.flow.design.widths = (48, 64, 64)
    config.flow.schedule.steps = 24_000
    config.forecaster.architecture.update(
        core="persistence", process="follmer", widths=(24, 48, 64), blocks=1
    )
    config.forecaster.architecture.denoiser_widths = (32, 48)
    for stage, steps in dict(core=0, mean=5000, rollout=0, denoiser=8000).items():
        config.forecaster[stage].update(steps=steps, batch=4)
    config.benchmark.update(count=16, members=64)


def control(config: ConfigDict) -> None:
    """Assimilation at lag ⅛, in which the forcing adds a quarter of the fields' deviation."""
    config.experiment, config.train = "assimilation", "forecaster,controller"
    config.system.interval, config.data.train.count = 0.125, 32
    config.test.update(count=8, frames=60)
    config.sampler.steps = 4
    config.forecaster.architecture.update(widths=(24, 32), denoiser_widths=(16,))
    config.forecaster.mean.steps, config.forecaster.denoiser.steps = 4000, 2500
    config.controller.design.update(reach=3, gamma=4.0)
    config.controller.curriculum.tasks = "masked_s4"
    config.controller.schedule.steps = 2000
    config.benchmark.update(
        tasks="masked_s4", methods="control,none,interpolation,oi,letkf", count=8
    )


def super_resolution(config: ConfigDict) -> None:
    """Forecasts from a quarter of the resolution."""
    config.train, config.benchmark.noises = "forecaster", ""
    config.forecaster.architecture.coarsen = 4


def paper(config: ConfigDict) -> None:
    """The published size: 128² fields, 200,000 pairs, 2M parameters. It needs an accelerator."""
    config.system.size = 128
    config.data.train.update(count=200, frames=1000)
    config.flow.design.update(widths=(64, 96, 128, 128))
    config.forecaster.architecture.update(denoiser_widths=(64, 96, 128, 128), denoiser_blocks=1)
    for schedule in (config.flow.schedule, config.forecaster.denoiser):
        schedule.update(steps=50_000, batch=32, learning_rate=2e-3)
