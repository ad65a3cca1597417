"""The module that runs each mode of each kind of experiment."""

import importlib
from collections.abc import Callable

from preview_da.errors import InputError

MODES = ("evaluate", "simulate", "train", "assimilate", "sample", "tune", "benchmark")
SHARED = {"simulate": "", "train": ""}
PACKAGES = {
    "assimilation": dict.fromkeys(MODES, ""),
    "flow": SHARED | dict.fromkeys(("evaluate", "sample", "benchmark"), ".flows"),
    "black_hole": SHARED
    | {"sample": ".flows"}
    | dict.fromkeys(("evaluate", "assimilate"), ".black_hole"),
}


def runner(experiment: str, mode: str) -> Callable[..., None]:
    if experiment not in PACKAGES:
        raise InputError(f"unknown experiment {experiment!r}: choose from {', '.join(PACKAGES)}")
    packages = PACKAGES[experiment]
    if mode not in packages:
        raise InputError(f"this config has no --mode={mode}: choose from {', '.join(packages)}")
    return importlib.import_module(f"{packages[mode]}.{mode}", __package__).run
