"""Sections of settings: frozen dataclasses that check their own values."""

import difflib
import operator
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from numbers import Integral, Real
from types import UnionType
from typing import Any, Self, get_args, get_origin

from preview_da.errors import InputError

BOUNDS = {
    "least": (operator.ge, "at least"),
    "above": (operator.gt, "above"),
    "most": (operator.le, "at most"),
    "below": (operator.lt, "below"),
}
ACCEPTED: dict[type, Any] = {int: Integral, float: Real, tuple: (tuple, list)}


def setting(default: Any = MISSING, **rules: Any) -> Any:
    """A field with `BOUNDS`, which hold for each item of a tuple, or with `choices`.

    One with `recorded=False` is left out of `Section.to_dict`.
    """
    return field(default=default, metadata=rules)


def no_such_setting(name: str, known: Iterable[str]) -> InputError:
    """The error for a dotted `name` whose last part is not among `known`."""
    hint = difflib.get_close_matches(name.rpartition(".")[2], list(known), 1)
    return InputError(f"no setting {name!r}" + (f": try {hint[0]!r}" if hint else ""))


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one, with dotted names."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        nested = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def _typed(spec: Field, value: Any) -> Any:
    """`value` as the field's own type, so that equal settings are stored alike."""
    options = get_args(spec.type) if isinstance(spec.type, UnionType) else (spec.type,)
    kinds = [get_origin(option) or option for option in options]
    for kind in kinds:
        if isinstance(value, ACCEPTED.get(kind, kind)):
            return kind(value) if kind in ACCEPTED else value
    raise InputError(f"{spec.name} needs a value of type {kinds[0].__name__}, not {value!r}")


def _check(spec: Field, value: Any) -> None:
    choices = spec.metadata.get("choices")
    if choices and value not in choices:
        raise InputError(f"{spec.name} must be one of {', '.join(choices)}, not {value!r}")
    for rule in BOUNDS.keys() & spec.metadata.keys():
        (holds, words), bound = BOUNDS[rule], spec.metadata[rule]
        items = value if isinstance(value, tuple) else (value,)
        if not items or not all(isinstance(x, Real) and holds(x, bound) for x in items):
            raise InputError(f"{spec.name} must be {words} {bound}, not {value}")


@dataclass(frozen=True)
class Section:
    """A value of the wrong type, or out of its range, raises `InputError`."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = _typed(spec, getattr(self, spec.name))
            object.__setattr__(self, spec.name, value)
            if value is not None:
                _check(spec, value)

    def to_dict(self) -> dict[str, Any]:
        """The recorded settings, in nested dictionaries."""
        names = (spec.name for spec in fields(self) if spec.metadata.get("recorded", True))
        values = {name: getattr(self, name) for name in names}
        return {name: x.to_dict() if isinstance(x, Section) else x for name, x in values.items()}

    def changed(self, changes: Mapping[str, Any], prefix: str = "") -> Self:
        """With `changes`, whose names are nested or dotted. `prefix` leads names in messages."""
        known = [spec.name for spec in fields(self)]
        values: dict[str, Any] = {}
        inner: dict[str, dict[str, Any]] = {}
        for dotted, value in flattened(changes).items():
            name, _, rest = dotted.partition(".")
            if name not in known:
                raise no_such_setting(prefix + name, known)
            if rest and not isinstance(getattr(self, name), Section):
                raise no_such_setting(prefix + dotted, ())
            if rest:
                inner.setdefault(name, {})[rest] = value
            else:
                values[name] = value
        for name, part in inner.items():
            values[name] = getattr(self, name).changed(part, f"{prefix}{name}.")
        try:
            return replace(self, **values)
        except InputError as error:
            raise InputError(f"{prefix}{error}") from None
