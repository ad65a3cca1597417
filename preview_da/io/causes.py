"""Why a report is left out, and when so many are that the run should stop."""

from collections.abc import Mapping

import numpy as np

UNKNOWN_VARIABLE = "unknown variable"
MISSING = "missing"
FLAGGED = "flagged"
UNREADABLE = "unreadable"
NO_POSITION = "no position"
OUTSIDE = "outside the domain"
BEYOND_LEVELS = "beyond the levels"
DUPLICATE = "duplicate"
CODE = "missing code"
ABSURD = "absurd"
ON_LAND = "on land"
TOO_EARLY = "too early"
WILD_DATE = "date far from the rest"
THINNED = "another is nearer in time"
MISTAKES = (UNREADABLE, NO_POSITION, OUTSIDE, TOO_EARLY)


def first(conditions: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each report, the first cause whose condition holds, or the empty text."""
    index = np.select(list(conditions.values()), range(1, len(conditions) + 1), 0)
    return np.array(["", *conditions], object)[index]


def mostly_mistaken(counts: Mapping[str, int], kept: int, all_fields_seen: bool) -> bool:
    """Whether most reports are left out for causes that suggest the wrong file or a wrong column.

    Values that are absent or flagged count on neither side, nor does the part of a sounding above
    the model's top. Nor do variables that the model lacks, unless it also has a variable with no
    report, for which they may be another name.
    """
    mistakes = sum(counts.get(cause, 0) for cause in MISTAKES)
    mistakes += 0 if all_fields_seen else counts.get(UNKNOWN_VARIABLE, 0)
    neutral = (*MISTAKES, UNKNOWN_VARIABLE, MISSING, FLAGGED, CODE, BEYOND_LEVELS)
    return mistakes > kept + sum(count for cause, count in counts.items() if cause not in neutral)
