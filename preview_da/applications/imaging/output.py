"""The Dataset and the figure of posterior images."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from preview_da.applications.imaging import shapes
from preview_da.applications.imaging.posterior import Images
from preview_da.systems.base import Domain

SHOWN_MODES = 4
MEASURED = 32  # Members whose rings are measured.


def _panels(panels: dict[str, np.ndarray], domain: Domain) -> Figure:
    figure = Figure((2.7 * len(panels) + 0.8, 3.1), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    ends = zip(domain.coords.values(), domain.spacing, strict=True)
    west, east, south, north = (edge for c, h in ends for edge in (c[0] - h / 2, c[-1] + h / 2))
    peak = max(image.max() for title, image in panels.items() if "spread" not in title)
    style: dict[str, Any] = {"cmap": "afmhot", "vmin": 0, "vmax": peak}
    for axis, (title, image) in zip(axes, panels.items(), strict=True):
        drawn = axis.imshow(image.T, origin="lower", extent=(west, east, south, north), **style)
        axis.set(title=title, xlabel="east (μas)", xlim=(east, west))
    axes[0].set_ylabel("north (μas)")
    figure.colorbar(drawn, ax=axes, label="Jy a pixel", shrink=0.8)
    return figure


def labelled(images: Images, domain: Domain) -> xr.Dataset:
    """The aligned images and their modes. The attributes sum up the fit and the ring."""
    intensity = shapes.aligned(images.intensity)
    labels, mean = shapes.modes(intensity, domain), intensity.mean(0)
    phase, amplitude = np.median(images.chi_squared, 0)
    summary = {"chi_squared_phase": phase, "chi_squared_amplitude": amplitude, "rhat": images.rhat}
    rings = [shapes.ring(image, domain) for image in intensity[:MEASURED]]
    for name in rings[0]:
        values = [each[name] for each in rings]
        summary |= {f"ring_{name}": np.mean(values), f"ring_{name}_std": np.std(values)}
    summary["ring_diameter_of_the_mean"] = shapes.ring(mean, domain)["diameter"]
    summary = {
        name: float(x) for name, x in (summary | {"sampling_seconds": images.seconds}).items()
    }
    return xr.Dataset(
        {
            "intensity": (("member", "x", "y"), intensity.astype("float32"), {"units": "Jy/pixel"}),
            "chi_squared_phase": ("member", images.chi_squared[:, 0]),
            "chi_squared_amplitude": ("member", images.chi_squared[:, 1]),
            "mode": ("member", labels, {"comment": "shares of the members are not probabilities"}),
        },
        {
            dim: (dim, values, {"units": "uas", "long_name": name})
            for dim, values, name in zip(
                "xy", domain.coords.values(), ("east", "north"), strict=True
            )
        },
        summary,
    )


def figure(images: xr.Dataset, domain: Domain, truth: np.ndarray | None = None) -> Figure:
    """The mean, the spread and the commonest modes of `labelled` images."""
    intensity, labels = images["intensity"].values, images["mode"].values
    panels = {} if truth is None else {"truth": truth}
    panels |= {"mean": intensity.mean(0), "spread × 5": 5 * intensity.std(0)}
    for label, count in enumerate(np.bincount(labels)[:SHOWN_MODES]):
        title = f"mode {label + 1}: {count} of {len(labels)} chains"
        panels[title] = intensity[labels == label].mean(0)
    return _panels(panels, domain)
