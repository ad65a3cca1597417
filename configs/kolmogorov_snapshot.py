"""Kolmogorov fields from one set of observations, with no history."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.task, config.method, config.train = "snapshot_s4", "pnp_dm", "flow"
    config.calibrated = False
    config.members, config.test.frames = 16, 1
    config.tune.update(count=4, frames=1)
    config.benchmark.update(tasks="snapshot_s4,downsample_x8", methods="pnp_dm,dps", count=4)
