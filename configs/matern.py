"""A Matérn field at 128², under its exact drift."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.experiment, config.train = "flow", ""
    config.system = ConfigDict(dict(name="matern", size=128))
    config.integrator, config.sampler.steps = "rk4", 10
    config.test.update(count=1, frames=128)
    config.benchmark.update(sizes=(32, 64, 128, 256), steps=(5, 10), noises="white,spectrum")
    config.benchmark.schedules = "linear,min_lipschitz,per_wavenumber"
