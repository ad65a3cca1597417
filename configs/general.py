"""Kolmogorov flow under any observing network, with one controller trained on random ones."""

from ml_collections import ConfigDict

__all__ = ["hybrid"]


def configure(config: ConfigDict) -> None:
    config.task, config.test.noise_std = "scattered", 0.1
    tasks = "random,random,poor,random,masked_s4"
    config.controller.curriculum.update(tasks=tasks, episode=20, noise_std=0.1)
    config.controller.design.update(
        lookahead=6,
        adaptive=True,
        patterns=8,
        modes=64,
        sketch_steps=5,
        reader_widths=(24, 32, 48),
        planner_widths=(24, 32),
    )
    config.controller.schedule.update(steps=2800, learning_rate=0.005)


def hybrid(config: ConfigDict) -> None:
    """Its controller continues from the one for the forecaster that learns from data alone."""
    config.controller.start = "general"
    config.controller.schedule.update(steps=200, learning_rate=0.002)
