"""--mode=evaluate: a twin experiment on a geometric source, seen by the nine-station array."""

import numpy as np
from scipy.special import expit

from preview_da.applications.imaging import shapes
from preview_da.applications.imaging.array import observe
from preview_da.errors import InputError
from preview_da.io.files import write_json
from preview_da.systems.base import Domain

from ..job import Job
from ..outputs import report_header, table
from .imaging import posterior
from .output import write

ALIKE = 0.9  # The correlation from which an image counts as the source.


def source(name: str, domain: Domain) -> np.ndarray:
    """Of unit flux."""
    x, y = np.meshgrid(*domain.coords.values(), indexing="ij")
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    first, second = (np.exp(-((x - d) ** 2 + (y - d / 2) ** 2) / 128) for d in (-15, 18))
    images = {
        "crescent": np.exp(-((radius - 25) ** 2) / 40) * (1 + 0.6 * np.cos(angle - 0.8)),
        "disc": expit((33 - radius) / 2),
        "double": first + 0.55 * second,
    }
    if name not in images:
        raise InputError(f"unknown source {name!r}: choose from {', '.join(images)}")
    return images[name] / images[name].sum()


def correlations(images: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Of each image with the truth, at the shift where they overlap most."""
    images, truth = (x - x.mean((-2, -1), keepdims=True) for x in (images, truth))
    overlaps = np.fft.ifft2(np.fft.fft2(truth) * np.fft.fft2(images).conj()).real.max((-2, -1))
    return overlaps / np.linalg.norm(truth) / np.linalg.norm(images, axis=(-2, -1))


def run(job: Job) -> None:
    settings, domain = job.config.imaging, job.system.domain
    truth = settings.flux * source(settings.source, domain)
    data = observe(np.random.default_rng(job.config.seed), truth, domain)
    images = posterior(job, data, settings.flux)
    scores = write(job, images, job.workdir / "analysis.nc", job.workdir / "figure.png", truth)
    upright, turned = (correlations(images.intensity, x) for x in (truth, truth[::-1, ::-1]))
    scores["correlation"] = float(correlations(shapes.aligned(images.intensity).mean(0), truth))
    alike = np.maximum(upright, turned) > ALIKE
    scores["share_like_the_truth"] = float(np.mean(alike & (upright >= turned - 1e-6)))
    scores["share_like_its_rotation"] = float(np.mean(alike & (upright < turned - 1e-6)))
    write_json(job.workdir / "metrics.json", report_header(job) | {"scores": scores})
    print(table([{"score": name, settings.source: f"{x:.3g}"} for name, x in scores.items()]))
