"""Two Gaussians of weights 0.3 and 0.7 in 1,000 dimensions, under their exact drift."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.experiment, config.train = "flow", ""
    config.system = ConfigDict(dict(name="gaussian_mixture", size=1000, weight=0.3))
    config.schedule, config.sampler.steps = "mixture", 4
    config.test.update(count=1, frames=20_000)
    config.benchmark.update(noises="white", schedules="linear,mixture,numerical")
