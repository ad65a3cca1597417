"""The settings of a run, which never invalidate weights."""

from dataclasses import dataclass, field
from typing import Any

from preview_da.errors import InputError
from preview_da.settings.base import Section, setting

MAX_COUNT = 100_000  # Of members, trajectories or frames.
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class OiOptions(Section):
    """`floor` adds to the observations' error in quadrature, and `tolerance` ends the solver."""

    floor: float = setting(0.0005, least=0)
    tolerance: float = setting(0.03, above=0, below=1)


@dataclass(frozen=True)
class EnsembleOptions(Section):
    """As in `assimilation.ensemble.Ensemble`."""

    size: int = setting(32, least=2, most=MAX_COUNT)
    patch: int = setting(2, least=1)
    half_width: float = setting(4.0, above=0)
    inflation: float = setting(1.0, above=0)
    floor: float = setting(0.001, least=0)


@dataclass(frozen=True)
class StrongOptions(Section):
    """4D-Var, whose B is OI's times `background_scale`."""

    background_scale: float = setting(1.0, above=0)
    floor: float = setting(0.002, least=0)
    iterations: int = setting(30, least=1)


@dataclass(frozen=True)
class WeakOptions(StrongOptions):
    """4D-Var with model error, whose Q is that of one forecast times `model_scale`."""

    background_scale: float = setting(0.25, above=0)
    floor: float = setting(0.001, least=0)
    model_scale: float = setting(1.0, least=0)


@dataclass(frozen=True)
class TtoOptions(Section):
    """As in `assimilation.tto.optimised_control`."""

    penalty: float = setting(0.1, least=0)
    learning_rate: float = setting(0.04, above=0)
    iterations: int = setting(50, least=1)


@dataclass(frozen=True)
class GuidanceOptions(Section):
    """As in `generative.guidance.Guidance`."""

    steps: int = setting(128, least=1)
    gamma: float = setting(0.1, above=0)
    floor: float = setting(0.01, least=0)


@dataclass(frozen=True)
class SdaOptions(GuidanceOptions):
    """With Langevin corrections."""

    corrections: int = setting(1, least=0)
    tau: float = setting(0.5, above=0)


@dataclass(frozen=True)
class PnpOptions(Section):
    """As in `assimilation.pnp_dm.Annealing`."""

    iterations: int = setting(128, least=1)
    calls: int = setting(1, least=1)
    start: float = setting(2.0, above=0)
    end: float = setting(0.05, above=0)
    noise: str = "rough,white"


OPTIONS: dict[str, Section] = {
    "control": Section(),
    "none": Section(),
    "interpolation": Section(),
    "oi": OiOptions(),
    "enkf": EnsembleOptions(),
    "letkf": EnsembleOptions(),
    "4dvar": WeakOptions(),
    "4dvar_strong": StrongOptions(),
    "tto": TtoOptions(),
    "joint_ar": GuidanceOptions(),
    "sda": SdaOptions(steps=256, gamma=0.01),
    "pnp_dm": PnpOptions(),
    "dps": GuidanceOptions(gamma=0.002),
}
"""Each method's options, before those tuned for the observations replace them."""


@dataclass(frozen=True)
class Run(Section):
    """One run of `method`, which writes `members` estimates and `forecast_frames` more frames.

    `lookahead` shortens the controller's preview. `lead` is how far a baseline looks ahead, by
    default as far as the controller reads. `withhold` is the share of the observed values that is
    kept back to score on. `options` are the method's own, from `OPTIONS`. With `split_grid`, a
    process's devices share each state, and take the trajectories in turn.
    """

    method: str = "control"
    members: int = setting(1, least=1, most=MAX_COUNT)
    seed: int = setting(0, least=0, most=MAX_SEED)
    forecast_frames: int = setting(0, least=0, most=MAX_COUNT)
    lookahead: int | None = setting(None, least=0, most=MAX_COUNT)
    withhold: float = setting(0.0, least=0, below=1)
    lead: int | None = setting(None, least=0, most=MAX_COUNT)
    options: dict[str, Any] = field(default_factory=dict)
    split_grid: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in OPTIONS:
            raise InputError(f"unknown method {self.method!r}: choose from {', '.join(OPTIONS)}")
        OPTIONS[self.method].changed(self.options, f"{self.method}.")


@dataclass(frozen=True)
class Trial(Section):
    """A twin experiment: `count` stretches of `frames` frames, seen as `task` with noise."""

    task: str = "masked_s4"
    count: int = setting(8, least=1, most=MAX_COUNT)
    frames: int = setting(60, least=1, most=MAX_COUNT)
    noise_std: float = setting(0.0, least=0)

    @property
    def label(self) -> str:
        """Names what a baseline is tuned for."""
        return self.task + (f"_noise{self.noise_std:g}" if self.noise_std else "")


FEWER = {"enkf": 2, "letkf": 2} | dict.fromkeys(
    ("4dvar", "4dvar_strong", "tto", "joint_ar", "sda"), 1
)
"""How many trajectories the slow methods take in a comparison."""

TUNING = Trial(count=1, frames=24)
"""The validation data behind each trial of a search."""


@dataclass(frozen=True)
class Drawing(Section):
    """How a flow draws, in `steps` steps of four network calls. See docs/flows.md."""

    noise: str = setting("white", choices=("white", "spectrum", "rough"))
    schedule: str = setting(
        "min_lipschitz",
        choices=("linear", "min_lipschitz", "per_wavenumber", "mixture", "numerical"),
    )
    integrator: str = setting("exponential", choices=("exponential", "rk4", "sde"))
    steps: int = setting(10, least=1, most=10_000)
    calibrated: bool = True

    def __str__(self) -> str:
        text = f"{self.noise} noise, {self.schedule}, {self.steps} {self.integrator} steps"
        return text + ", calibrated" * self.calibrated
