"""Your own trajectories: --config.data.path=FILE. See docs/own-data.md."""

from ml_collections import ConfigDict

from preview_da.settings.training import FOR_RECORDS, RECORD_STAGES


def configure(config: ConfigDict) -> None:
    config.system = ConfigDict({"periodic": "auto", "forcings": "", "static": ""})
    config.data = ConfigDict({"path": ""})
    config.update(FOR_RECORDS.to_dict(), train=",".join(RECORD_STAGES))
