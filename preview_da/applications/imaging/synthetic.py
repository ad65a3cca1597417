"""Geometric sources for twin experiments, and how well images recover one."""

import numpy as np
from scipy.special import expit

from preview_da.errors import InputError
from preview_da.systems.base import Domain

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


def recovery(images: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The mean's correlation with `truth`, and the shares that are like it or like its rotation."""
    upright, turned = (correlations(images, x) for x in (truth, truth[::-1, ::-1]))
    alike, is_upright = np.maximum(upright, turned) > ALIKE, upright >= turned - 1e-6
    return {
        "correlation": float(correlations(images.mean(0), truth)),
        "share_like_the_truth": float(np.mean(alike & is_upright)),
        "share_like_its_rotation": float(np.mean(alike & ~is_upright)),
    }
