"""From each stored format to the next. Readers know only the newest."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from flax.traverse_util import unflatten_dict

from preview_da.settings.base import flattened

if TYPE_CHECKING:  # Loading weights should not wait for xarray.
    import xarray as xr

# Version 1 of weights left these out of a section while they had these values.
_LEFT_OUT_OF_1 = {
    "controller.curriculum.noise_std": 0.0,
    "controller.design.half_width": 32.0,
    "controller.design.latent": 0,
    "controller.design.modes": 0,
    "controller.design.patterns": 0,
    "controller.design.reader_blocks": 1,
    "controller.design.sketch_steps": 0,
    "controller.start": "",
    "flow.design.cells": 0.0,
    "flow.design.compact": False,
    "forecaster.architecture.coarsen": 1,
    "forecaster.architecture.process": "ddim",
    "sampler.diffusion": "optimal",
    "sampler.stiffness": 0.0,
}


def _weights_from_1(record: dict[str, Any]) -> dict[str, Any]:
    """Its covariances and window models used Fourier modes on every domain."""
    settings = record["settings"]
    missing = {name: x for name, x in _LEFT_OUT_OF_1.items() if name.split(".")[0] in settings}
    complete = unflatten_dict(missing | flattened(settings), sep=".")
    return record | {"format_version": 2, "settings": complete, "modes": "fourier"}


def weight_record(record: dict[str, Any]) -> dict[str, Any]:
    """The record of a weight file of any version, as the newest version writes it."""
    upgrades = {1: _weights_from_1}
    while record["format_version"] in upgrades:
        record = upgrades[record["format_version"]](record)
    return record


def earlier_settings(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """`settings` as earlier versions wrote them, since their hash names a stage's checkpoints."""
    kept = {
        name: value
        for name, value in flattened(settings).items()
        if name not in _LEFT_OUT_OF_1 or _LEFT_OUT_OF_1[name] != value
    }
    return [unflatten_dict(kept, sep=".")]


def restart_group(data: xr.Dataset) -> xr.Dataset:
    """The root of a restart file of any version. Version 1 held only the controller's state."""
    if data.attrs["format_version"] > 1:
        return data
    frame = np.full_like(data["position"], data.attrs["frame"])
    state = data["x"], data["position"], data["position"].copy(data=frame), data["seed"]
    upgraded = data[["x"]].assign({f"state_{i}": leaf for i, leaf in enumerate(state)})
    upgraded = upgraded.assign(arrivals=data["streak"], frames=0 * data["streak"])
    identity = json.loads(data.attrs["identity"]) | {"method": "control"}
    notes: dict[str, Any] = {"identity": identity, "chosen": {}, "cycle": None}
    return upgraded.assign_attrs(format_version=2, notes=json.dumps(notes))
