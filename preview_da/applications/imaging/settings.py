"""The settings of imaging. docs/black-hole.md explains them."""

from dataclasses import dataclass

from preview_da.settings.base import Section, setting

MEMBERS = 32


@dataclass(frozen=True)
class Langevin(Section):
    """The likelihood step, as in `assimilation.pnp_dm.Likelihood`."""

    steps: int = setting(4, least=1)
    size: float = setting(0.5, above=0, most=1)
    reach: float = setting(1.5, above=0)


@dataclass(frozen=True)
class Cooling(Section):
    """The coupling's fall, as in `assimilation.pnp_dm.Annealing`."""

    iterations: int = setting(600, least=4)
    calls: int = setting(3, least=1)
    start: float = setting(10.0, above=0)
    end: float = setting(0.02, above=0)
    hold: float = setting(0.1, least=0, below=1)


@dataclass(frozen=True)
class Imaging(Section):
    """`source` is the synthetic one of a twin experiment."""

    source: str = "crescent"
    flux: float = setting(0.6, above=0)
    flux_error: float = setting(0.002, above=0)
    systematic: float = setting(0.03, least=0)
    phases: bool = True
    symmetric: bool = True
    poor_fit: float = setting(5.0, above=0)
    slack: float = setting(1.0, least=0)
    langevin: Langevin = Langevin()
    annealing: Cooling = Cooling()
