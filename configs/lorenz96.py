"""Lorenz-96 with its exact model. Every fourth variable is seen each 0.15, with an error of 1."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.system = ConfigDict(dict(name="lorenz96", size=40, forcing=8.0, substeps=3, spin_up=400))
    config.task, config.test.frames, config.test.noise_std = "snapshot_s4", 2000, 1.0
    config.data.train.update(count=128, frames=8192)
    config.data.validation.update(count=8, frames=2048)
    config.forecaster.architecture.core = "exact"
    config.controller.curriculum.update(tasks="snapshot_s4", noise_std=1.0, window=8, episode=200)
    config.controller.design.update(lookahead=0, latent=16, reader_widths=(64,), reader_blocks=3)
    config.controller.schedule.update(steps=22_000, batch=32, learning_rate=0.007)
