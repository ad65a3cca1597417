"""The settings that every experiment shares. docs/configuration.md explains them.

The values that the library also has come from its dataclasses, in `preview_da/settings/`.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from preview_da.settings.running import FEWER, OPTIONS, TUNING, Drawing, Run, Trial
from preview_da.settings.training import Data, Schedule, Settings


def _unset(options: dict) -> dict:
    """A baseline takes the options that were tuned for the observations, unless one is set."""
    return {name: placeholder(type(value)) for name, value in options.items()}


def defaults() -> ConfigDict:
    run, drawing, test = Run().to_dict(), Drawing().to_dict(), Trial().to_dict()
    del run["lead"], run["options"], drawing["steps"]
    baselines = {
        method: _unset(each.to_dict()) for method, each in OPTIONS.items() if each.to_dict()
    }
    return ConfigDict(
        dict(
            **run | {"lookahead": placeholder(int)},
            **drawing,
            **Settings().to_dict(),
            experiment="assimilation",
            task=test.pop("task"),
            test=test,
            animation=False,
            assess=True,
            stations=placeholder(int),
            train="forecaster,controller",
            checkpoint_every=Schedule.save_every,
            system=dict(name="kolmogorov", size=64, refinement=4, viscosity=1e-3, spin_up=64),
            data=Data().to_dict(),
            tune=dict(count=TUNING.count, frames=TUNING.frames),
            benchmark=dict(
                tasks="masked_s2,masked_s4,downsample_x2,downsample_x4",
                methods="control,none,oi,enkf,letkf,4dvar,4dvar_strong,tto,joint_ar,sda",
                count=10,
                members=64,
                sizes=(),
                steps=(),
                noises="white,spectrum,rough",
                schedules="linear,min_lipschitz",
                fewer=FEWER,
            ),
            baselines={"lead": placeholder(int), **baselines},
        )
    )
