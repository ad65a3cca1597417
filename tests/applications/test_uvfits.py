import numpy as np
import pandas as pd
import pytest

from preview_da.applications.imaging.reader import read_visibilities
from preview_da.errors import InputError

fits = pytest.importorskip("astropy.io.fits")

FREQUENCY, NAMES = 2.3e11, ["AA", "LM", "PV"]
ENDS = np.tile([[1, 2], [1, 3], [3, 2]], (4, 1))
HOURS = np.repeat([1.0, 1.01, 2.0, 2.01], 3)
rng = np.random.default_rng(0)
UV = rng.normal(size=(12, 2)) * 4e9
HANDS = rng.normal(size=(12, 2)) + 1j * rng.normal(size=(12, 2))


def write_uvfits(path):
    """RR and LL have an error of 0.1. LL of the first row, and all of the last, are flagged."""
    array = np.full((12, 1, 1, 1, 1, 4, 3), 100.0)
    array[:, 0, 0, 0, 0, :2, 0], array[:, 0, 0, 0, 0, :2, 1] = HANDS.real, HANDS.imag
    array[0, ..., 1, 2] = array[-1, ..., 2] = -1
    parameters = [*(UV.T / FREQUENCY), ENDS @ [256, 1], np.full(12, 2457849.5), HOURS / 24]
    names = ["UU---SIN", "VV---SIN", "BASELINE", "DATE", "DATE"]
    groups = fits.GroupsHDU(fits.GroupData(array, parnames=names, pardata=parameters, bitpix=-64))
    axes = [("COMPLEX", 1, 1), ("STOKES", -1, -1), ("FREQ", FREQUENCY, 1e9), ("IF", 1, 1)]
    for n, (kind, value, step) in enumerate(axes, 2):
        groups.header.update({f"CTYPE{n}": kind, f"CRVAL{n}": value, f"CDELT{n}": step})
    columns = [fits.Column("ANNAME", "8A", array=NAMES), fits.Column("NOSTA", "J", array=[1, 2, 3])]
    fits.HDUList([groups, fits.BinTableHDU.from_columns(columns, name="AIPS AN")]).writeto(path)
    return path


def test_uvfits_gives_the_visibilities_of_its_csv_twin(tmp_path):
    value = np.array([HANDS[0, 0], *HANDS[1:].mean(1)])
    table = pd.DataFrame({"#time(UTC)": HOURS, "U(lambda)": UV[:, 0], "V(lambda)": UV[:, 1]})
    table[["T1", "T2"]] = np.array(NAMES)[ENDS - 1]
    table["Iamp(Jy)"], table["Iphase(d)"] = abs(value), np.angle(value, deg=True)
    table["Isigma(Jy)"] = [0.1] + [0.1 / 2**0.5] * 11
    table[:-1].to_csv(tmp_path / "twin.csv", index=False)
    found = read_visibilities([write_uvfits(tmp_path / "day.uvfits")])
    assert len(found.values) == 6
    for ours, twin in zip(found, read_visibilities([tmp_path / "twin.csv"]), strict=True):
        np.testing.assert_allclose(ours, twin, rtol=1e-9)


def test_an_image_is_not_uvfits(tmp_path):
    fits.PrimaryHDU(np.zeros((4, 4))).writeto(tmp_path / "image.fits")
    with pytest.raises(InputError, match="not UVFITS"):
        read_visibilities([tmp_path / "image.fits"])
