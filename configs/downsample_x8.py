"""Kolmogorov flow, seen at every frame as means over blocks of 8×8 cells."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.task = "downsample_x8"
