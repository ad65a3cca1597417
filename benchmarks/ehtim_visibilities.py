"""Our visibilities against the package ehtim, which you must install.

python -m benchmarks.ehtim_visibilities
"""

import ehtim
import numpy as np
from ehtim.observing.obs_simulate import sample_vis

from preview_da.applications.imaging.array import observe
from preview_da.applications.imaging.synthetic import source
from preview_da.applications.imaging.visibilities import MICROARCSECOND, fourier_matrix
from preview_da.systems.radio_sources import radio_sources


def main() -> None:
    domain = radio_sources().domain
    image = source("crescent", domain) + source("double", domain)
    uv = observe(np.random.default_rng(0), image, domain).uv
    # Its rows run from north to south, and its columns from east to west.
    theirs = ehtim.image.Image(
        image.T[::-1, ::-1],
        2 * MICROARCSECOND,
        12.5,
        12.4,
        pulse=ehtim.observing.pulses.deltaPulse2D,
    )
    expected = sample_vis(theirs, uv, ttype="direct", verbose=False)[0]
    error = abs(fourier_matrix(uv, domain) @ image.ravel() - expected).max() / image.sum()
    print(f"largest difference over {len(uv)} visibilities: {error:.1e} of the flux")


if __name__ == "__main__":
    main()
