"""Judging reports against the climate, before any method or score sees them."""

from dataclasses import dataclass

import numpy as np

from preview_da.io import causes
from preview_da.io.missing import PLAUSIBLE
from preview_da.io.units import check_unit
from preview_da.observations.quality import ABSURD
from preview_da.systems.base import Domain

HABIT = 0.2  # A value like a code that makes up this share of a field is one, even if plausible.
HABIT_COUNT = 10
Climate = tuple[np.ndarray, ...]  # Each field's mean, and its deviation.


@dataclass(frozen=True, eq=False)
class Screen:
    """Each field's climate, and the plausible values that are nevertheless its codes."""

    climate: Climate
    habits: tuple[np.ndarray, ...]

    def verdicts(
        self, field: int, value: np.ndarray, std: np.ndarray, code: np.ndarray, own: Climate = ()
    ) -> dict:
        """Where each cause holds, among one field's values. `code` marks those like codes.

        Values between levels have their `own` climate, of a mean and a deviation for each.
        """
        centre, deviation = own or (each[field] for each in self.climate)
        distance = abs(value - centre)
        implausible = (distance > PLAUSIBLE * deviation) | np.isin(value, self.habits[field])
        limit = ABSURD * deviation + PLAUSIBLE * np.nan_to_num(std)
        return {causes.CODE: code & implausible, causes.ABSURD: distance > limit}


def habits(value: np.ndarray, code: np.ndarray) -> np.ndarray:
    """The values like codes that are too frequent among one field's to be measurements."""
    distinct, counts = np.unique(value[code], return_counts=True)
    return distinct[counts >= max(HABIT * len(value), HABIT_COUNT)]


def at_levels(climate: Climate, domain: Domain, fields: np.ndarray, levels: np.ndarray) -> Climate:
    """The mean and the deviation of each report, between those of the levels around it."""
    nearer, other, share = domain.between_levels(fields, levels)
    return tuple(each[nearer] + share * (each[other] - each[nearer]) for each in climate)


def check_field(
    source: str,
    domain: Domain,
    field: int,
    own: Climate,
    value: np.ndarray,
    std: np.ndarray,
    stated: bool,
) -> None:
    """`check_unit` for one field's reports that are not like codes.

    `own` is their mean and their deviation: one for all, or one for each.
    """
    name, known = domain.fields[field], std[np.isfinite(std)]
    centre, deviation = float(np.mean(own[0])), np.hypot(np.mean(own[1]), np.std(own[0]))
    noise = min(float(np.median(known)) if known.size else 0.0, ABSURD / 4 * deviation)
    unit = domain.attrs(name).get("units")
    check_unit(source, name, unit, value, centre, deviation, stated=stated, noise=noise)
