"""Kolmogorov flow, seen at every fourth frame in one cell out of 4 along each axis."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.task = "masked_s4"
