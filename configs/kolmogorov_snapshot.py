"""Kolmogorov fields from one set of observations, with no history."""

from ml_collections import ConfigDict

__all__ = ["smoke"]


def configure(config: ConfigDict) -> None:
    config.task, config.method, config.train = "snapshot_s4", "pnp_dm", "flow"
    config.calibrated = False
    config.members, config.test.frames = 16, 1
    config.tune.update(count=4, frames=1)
    config.benchmark.update(tasks="snapshot_s4,downsample_x8", methods="pnp_dm,dps", count=4)


def smoke(config: ConfigDict) -> None:
    """The shipped forecaster, which fills the frames between arrivals, is for other settings."""
    config.train, config.members, config.test.frames = "flow,forecaster", 2, 1
