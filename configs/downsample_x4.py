"""Kolmogorov flow, seen at every frame as means over blocks of 4×4 cells."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.task = "downsample_x4"
    config.test.count = 2  # Simulating them is most of a first run.
