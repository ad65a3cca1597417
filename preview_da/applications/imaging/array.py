"""Synthetic observations of M87 by nine stations, with gain, phase and thermal errors."""

from itertools import combinations

import numpy as np

from preview_da.applications.imaging.visibilities import Visibilities, fourier_matrix
from preview_da.systems.base import Domain

# Geocentric metres, and the system-equivalent flux density in Jy, which is a round figure.
STATIONS = {
    "ALMA": (2225061, -5440057, -2481681, 100),
    "APEX": (2225040, -5441198, -2479303, 5000),
    "JCMT": (-5464585, -2493001, 2150654, 10000),
    "SMA": (-5464523, -2493147, 2150612, 6000),
    "SMT": (-1828796, -5054407, 3427865, 15000),
    "LMT": (-768714, -5988542, 2063276, 4000),
    "IRAM": (5088968, -301682, 3825016, 7000),
    "SPT": (0, 0, -6359610, 19000),
    "GLT": (1500692, -1191735, 6066409, 10000),
}
DECLINATION, WAVELENGTH = np.radians(12.391), 1.32e-3
SCANS, HORIZON = 72, np.radians(10)  # In a day.
SAMPLES = 2 * 2e9 * 240 * 0.88**2  # Independent ones in a scan: 2 GHz, 4 minutes, 2 bits.


def observe(
    rng: np.random.Generator, image: np.ndarray, domain: Domain, gain_error: float = 0.1
) -> Visibilities:
    """In each scan each station has a random phase and a log-normal gain."""
    positions, density = np.hsplit(np.array(list(STATIONS.values()), float), [3])
    rows, sin, cos = [], np.sin(DECLINATION), np.cos(DECLINATION)
    for scan, hour in enumerate(2 * np.pi * np.arange(SCANS) / SCANS):
        east = np.array([np.sin(hour), np.cos(hour), 0])
        source = np.array([cos * np.cos(hour), -cos * np.sin(hour), sin])
        sky = np.stack([east, np.cross(source, east)], 1) / WAVELENGTH
        up = positions @ source / np.linalg.norm(positions, axis=1) > np.sin(HORIZON)
        pairs = combinations(np.flatnonzero(up), 2)
        rows += [(scan, a, b, *(positions[a] - positions[b]) @ sky) for a, b in pairs]
    scan, a, b = np.array(rows)[:, :3].astype(int).T
    uv, shape = np.array(rows)[:, 3:], (SCANS, len(STATIONS))
    gain = np.exp(rng.normal(0, gain_error, shape) + 2j * np.pi * rng.random(shape))
    sigma = np.sqrt(density[a, 0] * density[b, 0] / SAMPLES)
    values = gain[scan, a] * gain[scan, b].conj() * (fourier_matrix(uv, domain) @ image.ravel())
    values += sigma * (rng.standard_normal((len(uv), 2)) @ [1, 1j])
    return Visibilities(scan, np.stack([a, b], 1), uv, values, sigma)
