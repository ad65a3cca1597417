"""A flow for your own fields: --config.data.path=FILE. See docs/flows.md."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.experiment, config.train = "flow", "flow"
    config.system, config.data = ConfigDict({"periodic": "auto"}), ConfigDict({"path": ""})
    config.sampler.steps = 10
    config.flow.schedule.steps = 10_000
