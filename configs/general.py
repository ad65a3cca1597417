"""Kolmogorov flow under any observing network, with one controller trained on random ones."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.task, config.test.noise_std = "scattered", 0.1
    config.controller.curriculum.tasks = "random"
    config.controller.design.update(
        lookahead=6,
        reach=6,
        arrivals=2,
        adaptive=True,
        reader_widths=(24, 32, 48),
        planner_widths=(24, 32),
    )
    config.controller.schedule.steps = 5500
