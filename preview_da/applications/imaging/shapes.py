"""Aligning posterior images, which closure quantities leave free to move, and describing them."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.ndimage import center_of_mass, gaussian_filter, map_coordinates

from preview_da.systems.base import Domain

ANGLES = np.linspace(0, 2 * np.pi, 36, endpoint=False)  # From east through north.
BEAM = 6.0  # μas: the deviation of the blur under which images are compared.
MODE_GAP = 0.04  # Images in one mode have a mean correlation above 1 minus this.


def _centred(image: np.ndarray) -> np.ndarray:
    shift = np.subtract(image.shape, 1) / 2 - center_of_mass(image)
    return np.roll(image, np.rint(shift).astype(int), (0, 1))


def aligned(images: np.ndarray) -> np.ndarray:
    """Each moved by whole pixels to where it overlaps the mean most."""
    images = np.stack([_centred(image) for image in images])
    for _ in range(3):
        overlaps = np.fft.ifft2(np.fft.fft2(images.mean(0)) * np.fft.fft2(images).conj()).real
        shifts = [np.unravel_index(overlap.argmax(), overlap.shape) for overlap in overlaps]
        images = np.stack([np.roll(x, by, (0, 1)) for x, by in zip(images, shifts, strict=True)])
    return images


def modes(images: np.ndarray, domain: Domain) -> np.ndarray:
    """A label for each aligned image, 0 for the commonest shape."""
    if len(images) == 1:
        return np.zeros(1, int)
    blurred = gaussian_filter(images, (0, *np.divide(BEAM, domain.spacing)))
    tree = linkage(blurred.reshape(len(images), -1).astype("float64"), "average", "correlation")
    labels = fcluster(tree.clip(0), MODE_GAP, "distance") - 1
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def ring(image: np.ndarray, domain: Domain) -> dict[str, float]:
    """Measured around the centre from which the peaks along the rays lie most nearly on a circle.

    `diameter` is twice their mean distance, in μas. `centre` is the brightness within 5 μas of the
    middle as a share of theirs, so it is near 1 for a source that is no ring. `south` is the
    southern peaks' brightness over the northern's.
    """
    radii, spacing = np.arange(0, 50, 0.5), np.reshape(domain.spacing, (2, 1, 1))
    rays = np.stack([np.cos(ANGLES), np.sin(ANGLES)])[:, :, None] * radii / spacing

    def polar(centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = map_coordinates(image, centre[:, None, None] + rays, order=1)
        return values, radii[np.where(radii >= 5, values, -np.inf).argmax(1)]

    def raggedness(centre: np.ndarray) -> float:
        distances = polar(centre)[1]
        return distances.std() / distances.mean() + (distances.mean() < 10)

    offsets = np.stack(np.meshgrid(*[np.arange(-14, 15.0)] * 2), -1).reshape(-1, 2)
    values, distances = polar(min(center_of_mass(image) + offsets / domain.spacing, key=raggedness))
    peaks = values[:, radii >= 5].max(1)
    return {
        "diameter": float(2 * distances.mean()),
        "centre": float(values[:, radii <= 5].mean() / peaks.mean()),
        "south": float(peaks[np.sin(ANGLES) < -0.01].mean() / peaks[np.sin(ANGLES) > 0.01].mean()),
    }
