"""The module that runs each mode of each kind of experiment, and the files that a mode takes."""

import importlib
from collections.abc import Callable
from typing import Any

from preview_da.errors import InputError

MODES = ("evaluate", "simulate", "train", "assimilate", "sample", "verify", "tune", "benchmark")
FILES = {
    "assimilate": ("observations", "initial_state", "output", "restart", "table", "forcings"),
    "sample": ("initial_state", "output", "forcings"),
    "train": ("observations", "output"),
    "verify": ("analysis", "truth", "output", "skip"),
}
SHARED = {"simulate": "", "train": ""}
PACKAGES = {
    "assimilation": dict.fromkeys(MODES, ""),
    "flow": SHARED | dict.fromkeys(("evaluate", "sample", "benchmark"), ".flows"),
    "black_hole": SHARED
    | {"sample": ".flows"}
    | dict.fromkeys(("evaluate", "assimilate"), ".black_hole"),
}


def required(**flags: Any) -> None:
    """Stops at the first of these flags that was not given."""
    for name, value in flags.items():
        if value is None:
            raise InputError(f"--{name}=FILE is missing")


def runner(experiment: str, mode: str) -> Callable[..., None]:
    """The function `run` of the mode's module."""
    if experiment not in PACKAGES:
        raise InputError(f"unknown experiment {experiment!r}: choose from {', '.join(PACKAGES)}")
    packages = PACKAGES[experiment]
    if mode not in packages:
        raise InputError(f"this config has no --mode={mode}: choose from {', '.join(packages)}")
    return importlib.import_module(f"{packages[mode]}.{mode}", __package__).run
