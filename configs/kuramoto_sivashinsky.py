"""Kuramoto–Sivashinsky on 256 points, under any observing network.

It names its simulator as a user's config would: see docs/own-simulator.md.
"""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    factory = "preview_da.systems.kuramoto_sivashinsky:kuramoto_sivashinsky"
    config.system = ConfigDict(dict(name=factory, size=256, length=64.0, interval=0.2, spin_up=500))
    config.task, config.test.frames, config.test.noise_std = "masked_s8", 400, 0.1
    config.data.train.update(count=64, frames=1024)
    config.forecaster.architecture.update(substeps=2, widths=(16, 24), blocks=1)
    for stage, steps in dict(core=2000, mean=2000, rollout=1000, denoiser=1000).items():
        config.forecaster[stage].update(steps=steps, batch=4)
    config.controller.curriculum.update(tasks="random,random,poor", episode=30)
    config.controller.design.update(lookahead=6, adaptive=True, patterns=4)
    config.controller.design.update(modes=24, half_width=128.0)
    config.controller.design.update(reader_widths=(16, 24, 32, 32), planner_widths=(16, 24))
    config.controller.schedule.update(steps=3000, batch=4, learning_rate=0.006)
