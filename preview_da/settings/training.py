"""The settings that weights depend on."""

from collections.abc import Callable
from dataclasses import dataclass

from preview_da.errors import InputError
from preview_da.settings.base import Section, setting

CORES = ("spectral", "solver", "exact", "persistence", "empirical", "auto", "none")
PROCESSES = ("ddim", "spectrum_ddim", "follmer")
DIFFUSIONS = ("optimal", "sigma", "none")
REGULAR_TASKS = (
    "masked_s4,masked_s2,downsample_x4,downsample_x2,masked_s8,masked_s4,masked_s2,downsample_x8"
)


@dataclass(frozen=True)
class Schedule(Section):
    """Muon for matrices and Adam for the rest, with a short warm-up and a linear decay.

    `slow` names top-level groups of parameters that learn at a tenth of the rate. A step whose
    gradient is not finite changes nothing, and more than `patience` in a row end the training.
    """

    steps: int = setting(least=0)
    batch: int = setting(2, least=1)
    learning_rate: float = setting(3e-3, above=0)
    ema: float = setting(0.99, least=0, below=1, recorded=False)
    save_every: int = setting(1000, least=1, recorded=False)
    weight_decay: float = setting(0.0, least=0, recorded=False)
    slow: tuple[str, ...] = setting((), recorded=False)
    patience: int = setting(0, least=0, recorded=False)


@dataclass(frozen=True)
class Split(Section):
    """`count` trajectories of `frames` frames."""

    count: int = setting(least=1)
    frames: int = setting(least=1)


@dataclass(frozen=True)
class Data(Section):
    """How much is simulated."""

    seed: int = setting(0, least=0)
    train: Split = Split(40, 256)
    validation: Split = Split(8, 128)


@dataclass(frozen=True)
class Sampling(Section):
    """How a forecaster draws its residual, in `steps` calls of the denoiser.

    For DDIM, `eta` runs from 0, deterministic given z, to 1, ancestral, and `stiffness` is that of
    `ddim.levels`. The Föllmer process takes its `diffusion` by name instead.
    """

    steps: int = setting(3, least=1, most=10_000)
    eta: float = setting(0.0, least=0, most=1)
    stiffness: float = setting(0.0, least=0)
    diffusion: str = setting("optimal", choices=DIFFUSIONS)


@dataclass(frozen=True)
class Architecture(Section):
    """`core` makes the first guess, which a UNet of `widths` corrects.

    spectral      quadratic dynamics learned from data, on a grid `refinement` times as fine
    solver        `System.solver`, which knows the equations
    exact         the system's own simulator is the forecaster, and nothing is trained
    persistence   the current state
    empirical     another forecaster altogether: see `EmpiricalSettings`
    auto          spectral for a few fields on a periodic grid without land. Otherwise persistence
                  or, for a record, empirical if that does as well on validation data
    none          no mean forecast at all: DDIM samples the whole state

    The `process` samples the residual: `ddim` from white noise, `spectrum_ddim` from noise of the
    residual's spectrum, or the SDE of `follmer`. With `coarsen`, the forecast sees only the means
    over blocks of that many cells.
    """

    core: str = setting("spectral", choices=CORES)
    refinement: float = setting(1.0, above=0)
    substeps: int = setting(8, least=1)
    widths: tuple[int, ...] = setting((32,), least=1)
    blocks: int = setting(4, least=0)
    denoiser_widths: tuple[int, ...] = setting((12,), least=1)
    denoiser_blocks: int = setting(1, least=0)
    process: str = setting("ddim", choices=PROCESSES)
    coarsen: int = setting(1, least=1)


@dataclass(frozen=True)
class Recipe(Section):
    """The stages, in order. `rollout` unrolls `frames` frames from a start with added noise.

    The noise is white, with a deviation of up to `noise` times each field's. It teaches the
    forecaster to damp errors that assimilation will put in.
    """

    core: Schedule = Schedule(5000, 2, 0.01)
    mean: Schedule = Schedule(14_000, 2, 0.01)
    rollout: Schedule = Schedule(2500, 2, 0.002)
    denoiser: Schedule = Schedule(4000, 2, 0.01)
    frames: int = setting(4, least=1)
    noise: float = setting(0.01, least=0)
    seed: int = setting(0, least=0)


@dataclass(frozen=True)
class EmpiricalSettings(Section):
    """The forecaster for short records of a system that is hard to predict, such as weather.

    A network trains for `epochs` passes, but for at most `steps` batches. `blur` is the RMS share
    of another moment's frames that is added to a training input. Covariances have at most `rank`
    modes, or with 0 as many as suit the grid.
    """

    widths: tuple[int, ...] = setting((32, 32, 32), least=1)
    amplitude_widths: tuple[int, ...] = setting((16,), least=1)
    steps: int = setting(4000, least=1)
    amplitude_steps: int = setting(800, least=1)
    epochs: int = setting(12, least=1)
    batch: int = setting(8, least=1)
    learning_rate: float = setting(4e-3, above=0)
    weight_decay: float = setting(0.4, least=0)
    blur: float = setting(0.25, least=0)
    rank: int = setting(0, least=0, most=4096)


@dataclass(frozen=True)
class ForecasterSettings(Recipe):
    """A forecaster's architecture, and the recipe that trains it."""

    architecture: Architecture = Architecture()
    empirical: EmpiricalSettings = EmpiricalSettings()


@dataclass(frozen=True)
class Design(Section):
    """The controller acts while an arrival lies within `lookahead` frames.

    It reads the values of the nearest `arrivals` within `reach` frames, each of which costs a
    forecast to its time. Without `innovation` it has only the paper's five inputs. An
    `adaptive` controller trains at every look-ahead up to its own, and is told which it has.
    `patterns` is the size of a learned error covariance, under which each arrival is first
    analysed. Noisy observations need one.

    With `modes` it remembers, and knows its own error. It carries so many modes of that error,
    localised to twice `half_width` cells, and a `latent` of so many values a cell. It then reads
    each arrival once, as that comes into view, so `reach` and `arrivals` play no part. The modes
    move by the spectral core, on a coarser grid and in `sketch_steps` steps. With 0, or with no
    such core, each costs a whole forecast.
    """

    lookahead: int = setting(15, least=0)
    reach: int = setting(2, least=0)
    arrivals: int = setting(1, least=1)
    innovation: bool = True
    adaptive: bool = False
    patterns: int = setting(0, least=0)
    modes: int = setting(0, least=0, most=512)
    latent: int = setting(0, least=0)
    sketch_steps: int = setting(0, least=0)
    half_width: float = setting(32.0, least=1)
    gamma: float = setting(1.0, above=0)
    reader_widths: tuple[int, ...] = setting((24, 32, 32), least=1)
    reader_blocks: int = setting(1, least=1)
    planner_widths: tuple[int, ...] = setting((16, 24), least=1)
    head_width: int = setting(16, least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.modes and (self.modes < 2 or not self.patterns):
            raise InputError("modes must be 0, or else at least 2 and with patterns")
        if self.latent and self.lookahead and not self.modes:
            raise InputError("latent needs modes too, unless the lookahead is 0")

    @property
    def remembers(self) -> bool:
        """Whether it carries anything from frame to frame."""
        return bool(self.modes or self.latent)


@dataclass(frozen=True)
class Objective(Section):
    """Eq. 12: the mean arrival cost + divergence / β. β = ∞ is Eq. 13.

    The divergence is the control `energy` Σ½‖γu‖², or the `proximity` Σ½‖x − x_prior‖²/scale² to
    the draw that the same noise gives without control. `full_state` weighs the log RMS error of
    the whole state at every frame.
    """

    beta: float = setting(float("inf"), above=0)
    divergence: str = setting("energy", choices=("energy", "proximity"))
    full_state: float = setting(1.0, least=0)


@dataclass(frozen=True)
class Curriculum(Section):
    """Episodes of `episode` windows of `window` frames, each observed by one of `tasks`.

    A task is the name of a regular `Task`, "random", "poor", or an `Observer` of your own, and
    names may be joined by commas. Unless all are regular, episodes also vary the look-ahead, and
    some start from a blurred state. Regular tasks have the error `noise_std`.
    """

    tasks: str | tuple[str | Callable, ...] = REGULAR_TASKS
    window: int = setting(4, least=1)
    episode: int = setting(15, least=1)
    noise_std: float = setting(0.0, least=0)
    seed: int = setting(0, least=0)

    @property
    def each_task(self) -> tuple[str | Callable, ...]:
        """`tasks` as a tuple."""
        return tuple(self.tasks.split(",")) if isinstance(self.tasks, str) else self.tasks


@dataclass(frozen=True)
class ControllerSettings(Section):
    """A controller and its training, which continues from that of the model named `start`."""

    design: Design = Design()
    objective: Objective = Objective()
    curriculum: Curriculum = Curriculum()
    schedule: Schedule = Schedule(4000, 2, 0.01)
    start: str = ""


@dataclass(frozen=True)
class FlowDesign(Section):
    """It trains for each of `noises`, under scalar schedules and optionally `per_wavenumber`.

    A `compact` flow is for fields that vanish over most of the domain, such as images of the sky.
    Others give the share `cells` of their loss to the strong modes: see `whitened_loss`.
    """

    widths: tuple[int, ...] = setting((32, 48, 64), least=1)
    blocks: int = setting(1, least=0)
    noises: str = "white,spectrum,rough"
    per_wavenumber: bool = False
    compact: bool = False
    cells: float = setting(0.0, least=0, most=1)


@dataclass(frozen=True)
class FlowSettings(Section):
    """A flow of single states, and its training."""

    design: FlowDesign = FlowDesign()
    schedule: Schedule = Schedule(15_000, 4, 0.01)
    seed: int = setting(0, least=0)


@dataclass(frozen=True)
class WindowDesign(Section):
    """A UNet on `frames` consecutive frames."""

    frames: int = setting(5, least=2)
    widths: tuple[int, ...] = setting((56, 64, 64), least=1)
    blocks: int = setting(1, least=0)


@dataclass(frozen=True)
class WindowSettings(Section):
    """The prior of SDA and Joint AR, and its training."""

    design: WindowDesign = WindowDesign()
    schedule: Schedule = Schedule(15_000, 4, 0.01)
    seed: int = setting(0, least=0)


@dataclass(frozen=True)
class Settings(Section):
    """All that decides a model's weights, beside its data. The defaults suit Kolmogorov flow."""

    sampler: Sampling = Sampling()
    forecaster: ForecasterSettings = ForecasterSettings()
    controller: ControllerSettings = ControllerSettings()
    flow: FlowSettings = FlowSettings()
    window: WindowSettings = WindowSettings()


FOR_RECORDS = Settings().changed(
    {
        "forecaster.architecture": {"core": "auto", "widths": (32, 48, 64), "blocks": 1},
        "forecaster.core.steps": 2500,
        "forecaster.mean.steps": 5000,
        "forecaster.rollout.steps": 1000,
        "forecaster.denoiser.steps": 1500,
        "controller.curriculum.tasks": "random",
        "controller.design": {"lookahead": 3, "reach": 3, "adaptive": True, "patterns": 8},
        "controller.schedule.steps": 2500,
    }
)
"""The defaults of `preview_da.train`: any system, under any observing network."""

RECORD_STAGES = ("forecaster", "covariance", "controller")
"""What `preview_da.train` trains."""
