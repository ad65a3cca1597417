"""Kolmogorov flow under any observing network, with one controller trained on random ones."""

from ml_collections import ConfigDict

__all__ = ["hybrid"]


def configure(config: ConfigDict) -> None:
    config.task, config.test.noise_std = "scattered", 0.1
    config.controller.curriculum.tasks = "random"
    config.controller.design.update(
        lookahead=6,
        reach=6,
        arrivals=2,
        adaptive=True,
        patterns=8,
        reader_widths=(24, 32, 48),
        planner_widths=(24, 32),
    )
    config.controller.schedule.steps = 7500


def hybrid(config: ConfigDict) -> None:
    """Its controller continues from the one for the forecaster that learns from data alone."""
    config.controller.start = "general"
    config.controller.schedule.update(steps=1000, learning_rate=0.003)
