"""Your own trajectories: --config.data.path=FILE. See docs/own-data.md."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.system, config.data = ConfigDict({"periodic": "auto"}), ConfigDict({"path": ""})
    config.forecaster.architecture.update(core="auto", widths=(32, 48, 64), blocks=1)
    for stage, steps in dict(core=2500, mean=5000, rollout=1000, denoiser=1500).items():
        config.forecaster[stage].steps = steps
    config.controller.curriculum.tasks = "random"
    config.controller.design.update(lookahead=3, reach=3, adaptive=True, patterns=8)
    config.controller.schedule.steps = 2500
