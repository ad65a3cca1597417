"""How an input was laid out and named, so that results can look the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from preview_da.systems.base import Domain


@dataclass(frozen=True, eq=False)
class Labels:
    """Keys are our names. What an input does not say is empty.

    names          its name for each variable and dimension
    dims, fields   its order of dimensions, with "level" for any of levels, and of fields
    coords         each whole axis of the system, in its direction and convention of longitude
    attributes     the `long_name`, `standard_name` and `units` that it states
    has_samples    whether it has a sample dimension
    samples        the labels along that dimension
    sample_coords  other coordinates along it
    """

    names: Mapping[str, str] = field(default_factory=dict)
    dims: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    coords: Mapping[str, np.ndarray] = field(default_factory=dict)
    attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    has_samples: bool = False
    samples: pd.Index | None = None
    sample_coords: Mapping[str, np.ndarray] = field(default_factory=dict)


def record_labels(domain: Domain) -> Labels:
    """Those of the record that `domain` came from, or our own layout if there was none."""
    coords = map(np.array, domain.record_coords or domain.coords.values())
    return Labels(
        dict(domain.record_names),
        domain.record_dims or ("time", *domain.dims),
        domain.record_fields or domain.fields,
        dict(zip(domain.dims, coords, strict=True)),
        {name: domain.attrs(name) for name in ("time", *domain.dims, *domain.fields)},
    )


def whole_axis(domain: Domain, dim: str, listed: np.ndarray) -> np.ndarray | None:
    """The system's axis, as a file that lists these coordinates on it would write all of it."""
    cells = domain.cells(dim, listed)
    if len(listed) >= (size := len(domain.coords[dim])):
        return listed if np.array_equal(np.unique(cells), np.arange(size)) else None
    if len(listed) < 2:
        return None
    values = np.array(record_labels(domain).coords[dim])
    if dim == domain.longitude and (listed.min() < 0 <= values.min() or listed.max() > 180):
        values = np.unique((values + 180) % 360 - 180 if listed.min() < 0 else values % 360)
    in_order = (np.diff(listed) > 0).all() or (np.diff(listed) < 0).all()
    values = values[np.argsort(values if in_order else domain.unwrapped(dim, values))]
    return values[::-1] if np.median(np.diff(listed)) < 0 else values


def combined(labels: Sequence[Labels], domain: Domain, samples: int | None) -> Labels:
    """Of each thing, what the first of `labels` to say it says, or else the record.

    Units are always the domain's, if it has them. `samples` is the count that labels must fit.
    """
    record = record_labels(domain)
    ranked = [*labels, record]
    names: dict[str, str] = {}
    coords: dict[str, np.ndarray] = {}
    attributes: dict[str, dict[str, str]] = {name: {} for name in record.attributes}
    for each in reversed(ranked):
        names |= each.names
        coords |= each.coords
        for name in attributes:
            attributes[name] |= each.attributes.get(name, {})
    for name, attrs in record.attributes.items():
        attributes[name] |= {"units": attrs["units"]} if "units" in attrs else {}
    labelled = [x for x in ranked if x.samples is not None and len(x.samples) == samples]
    others = {name: x for each in ranked[::-1] for name, x in each.sample_coords.items()}
    return Labels(
        names,
        next(each.dims for each in ranked if each.dims),
        next(each.fields for each in ranked if len(each.fields) == len(domain.fields)),
        coords,
        attributes,
        samples is not None,
        labelled[0].samples if labelled else None,
        {name: values for name, values in others.items() if len(values) == samples},
    )
