"""The whole job: from files of visibilities, or from a synthetic source, to labelled images."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from preview_da.applications.imaging import output as results
from preview_da.applications.imaging import synthetic
from preview_da.applications.imaging.array import observe
from preview_da.applications.imaging.posterior import posterior
from preview_da.applications.imaging.reader import compact, read_visibilities
from preview_da.applications.imaging.settings import MEMBERS, Imaging
from preview_da.applications.imaging.visibilities import Visibilities
from preview_da.errors import LostTrackError
from preview_da.io.files import atomic_hdf5, output_path, write_figure
from preview_da.io.writing import STAMP
from preview_da.model.model import Model
from preview_da.model.results import Destination, protected, provenance
from preview_da.settings.running import Run

log = logging.getLogger("preview_da")


def _images(
    model: Model, data: Visibilities, flux: float, settings: Imaging, run: Run
) -> xr.Dataset:
    drawn = posterior(model.stages.flow(), data, flux, settings, run.members, run.seed)
    images = results.labelled(drawn, model.system.domain)
    fits = images.chi_squared_phase.median(), images.chi_squared_amplitude.median()
    log.info("median reduced χ²: %.2f in closure phase, %.2f in log amplitude", *fits)
    return images.assign_attrs(STAMP | provenance(model.stages, run, imaging=settings.to_dict()))


def _write(model: Model, images: xr.Dataset, path: Path, figure: Path, truth: Any = None) -> None:
    with atomic_hdf5(path) as partial:
        images.to_netcdf(partial, engine="h5netcdf")
    write_figure(figure, results.figure(images, model.system.domain, truth))
    log.info("wrote %s and %s: sampling took %.0f s", path, figure, images.sampling_seconds)


def _checked(images: xr.Dataset, settings: Imaging) -> xr.Dataset:
    phase, amplitude = images.attrs["chi_squared_phase"], images.attrs["chi_squared_amplitude"]
    if max(phase * settings.phases, amplitude) > settings.poor_fit:
        error = LostTrackError(
            "the images do not fit the data: check the flux, and that the source fits the field"
        )
        error.analysis = images
        raise error
    return images


def image(
    model: Model,
    files: Sequence[str | Path],
    settings: Imaging = Imaging(),  # noqa: B008
    members: int = MEMBERS,
    seed: int = Run.seed,
    output: Destination = None,
) -> xr.Dataset:
    """Posterior images of the visibilities in `files`, under the prior of `model`.

    `output` also gets them, with a figure beside it. A poor fit raises `LostTrackError`.
    """
    paths, run = [Path(name) for name in files], Run("pnp_dm", members, seed)
    if output is not None:
        output = output_path(output, taken := [*paths, *protected(model.stages)])
        figure = output_path(output.with_name(f"{output.stem}.png"), [output, *taken], "figure")
    images = _images(model, *compact(read_visibilities(paths), settings.flux), settings, run)
    if output is not None:
        _write(model, images, Path(output), figure)
    return _checked(images, settings)


def twin_experiment(
    model: Model,
    settings: Imaging = Imaging(),  # noqa: B008
    members: int = MEMBERS,
    seed: int = Run.seed,
    folder: str | Path | None = None,
) -> xr.Dataset:
    """Images of `settings.source` as nine stations see it, with their scores as attributes.

    `folder` also gets them, as `analysis.nc` and `figure.png`.
    """
    domain = model.system.domain
    truth = settings.flux * synthetic.source(settings.source, domain)
    data = observe(np.random.default_rng(seed), truth, domain)
    images = _images(model, data, settings.flux, settings, Run("pnp_dm", members, seed))
    images.attrs |= synthetic.recovery(images["intensity"].values, truth)
    if folder is not None:
        _write(model, images, Path(folder, "analysis.nc"), Path(folder, "figure.png"), truth)
    return _checked(images, settings)
