"""Quality flags: which reports their own file marks as not to be used."""

import re
from collections.abc import Collection

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.names import plain
from preview_da.io.tables import MISSING

GOOD = {"good", "ok", "okay", "pass", "passed", "valid", "accept", "accepted", "approved", "g", "v"}
GOOD |= {"verified", "correct", "corrected", "unchecked", "untested", "no_qc", "no_qc_performed"}
GOOD |= {"not_evaluated", "not_checked", "not_tested", "none", "validated", "fine"}
BAD = {"bad", "fail", "failed", "suspect", "suspicious", "reject", "rejected", "invalid", "error"}
BAD |= {"erroneous", "questionable", "doubtful", "dubious", "poor", "wrong", "flagged", "faulty"}
BAD |= {"missing", "outlier", "spike", "blacklisted", "not", "b", "x"}
TRUE, FALSE = {"true", "yes", "y", "t", "1"}, {"false", "no", "n", "f", "0"}
TRUE_IS_GOOD = ("valid", "is_valid", "good", "is_good", "ok", "qc_pass", "qc_passed", "qc_ok")
TRUE_IS_BAD = ("bad", "is_bad", "flagged", "rejected", "suspect", "invalid", "qc_fail", "qc_failed")


def _is_bad(meaning: str) -> bool | None:
    """Of a word, or of a phrase such as `probably_good_data`. None if it is neither."""
    words = set(plain(meaning).split("_"))
    if plain(meaning) in GOOD:
        return False
    return True if words & BAD else False if words & GOOD else None


def bad_flags(flags: Collection[str], name: str, what: str) -> set[str]:
    """Those of the distinct `flags`, of a column or variable called `name`, that mean bad.

    Networks that number their flags call 0 or 1 good, so a file must use just one of the two.
    """
    text = {flag: re.sub(r"\.0*$", "", flag.lower()) for flag in flags}
    given = {flag: word for flag, word in text.items() if word == "missing" or word not in MISSING}
    if plain(name) in (*TRUE_IS_GOOD, *TRUE_IS_BAD) and set(given.values()) <= TRUE | FALSE:
        bad = FALSE if plain(name) in TRUE_IS_GOOD else TRUE
        return {flag for flag, word in given.items() if word in bad}
    numbers = {word for word in given.values() if word.isdecimal()}
    good = numbers & {"0", "1"}
    unknown = {word for word in given.values() if word not in numbers and _is_bad(word) is None}
    if numbers and (len(good) != 1 or (numbers == {"1"} and len(given) < len(text))):
        unknown |= numbers
    if unknown:
        raise InputError(
            f"{what} has the flags {', '.join(sorted(unknown)[:8])[:200]}, and networks differ on "
            "which mean good: write good and bad, or leave the flags out"
        )
    return {flag for flag, word in given.items() if word in numbers - good or _is_bad(word)}


def is_flag(variable: xr.DataArray) -> bool:
    """Whether the attributes of an ancillary variable make it a flag."""
    standard = str(variable.attrs.get("standard_name", ""))
    return "flag_meanings" in variable.attrs or standard.endswith(("status_flag", "quality_flag"))


def flagged(variable: xr.DataArray, source: str) -> np.ndarray:
    """Where a variable of flags says bad, by CF's `flag_meanings` if it has them."""
    values, attrs = variable.values, variable.attrs
    meanings = str(attrs.get("flag_meanings", "")).split()
    stated = np.ravel(attrs.get("flag_values", attrs.get("flag_masks", ())))
    if meanings and len(meanings) == len(stated) and stated.dtype.kind in "fiu":
        verdicts = list(map(_is_bad, meanings))
        bad = stated[[verdict is not False for verdict in verdicts]]
        if "flag_values" not in attrs:
            return np.nan_to_num(values).astype(int) & np.bitwise_or.reduce(bad.astype(int)) != 0
        if False not in verdicts:
            raise InputError(f"{source}: none of the flag_meanings of {variable.name} is good")
        return np.isin(values, bad)
    distinct, index = np.unique(
        values.astype(str) if values.dtype == object else values, return_inverse=True
    )
    words = distinct.astype(str)
    found = bad_flags(words.tolist(), str(variable.name), f"{source}: {variable.name}")
    return np.isin(words, list(found))[index].reshape(values.shape)
