from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from preview_da.applications.imaging import shapes
from preview_da.applications.imaging.array import observe
from preview_da.applications.imaging.reader import compact, read_visibilities
from preview_da.applications.imaging.synthetic import correlations, source
from preview_da.applications.imaging.visibilities import MICROARCSECOND, Misfit, fourier_matrix
from preview_da.errors import InputError
from preview_da.systems.radio_sources import radio_sources

DOMAIN = radio_sources().domain
RING = 0.6 * source("crescent", DOMAIN)
DATA = observe(np.random.default_rng(0), RING, DOMAIN)
MISFIT, MODEL = Misfit(DATA), fourier_matrix(DATA.uv, DOMAIN) @ RING.ravel()


def released(data):
    """As the EHT lays its files out, with two samples a scan."""
    columns = {"#time(UTC)": data.scan / 3, "T1": data.stations[:, 0], "T2": data.stations[:, 1]}
    columns |= {
        "U(lambda)": data.uv[:, 0],
        "V(lambda)": data.uv[:, 1],
        "Iamp(Jy)": abs(data.values),
    }
    columns |= {"Iphase(d)": np.degrees(np.angle(data.values)), "Isigma(Jy)": data.sigma * 2**0.5}
    table = pd.DataFrame(columns)
    return pd.concat([table, table.assign(**{"#time(UTC)": data.scan / 3 + 0.003})])


def test_the_visibility_of_a_gaussian_to_the_north_east():
    x, y = np.meshgrid(*DOMAIN.coords.values(), indexing="ij")
    image, k = np.exp(-((x - 10) ** 2 + (y - 4) ** 2) / 72), DATA.uv * MICROARCSECOND
    expected = np.exp(2j * np.pi * k @ [10, 4] - 72 * np.pi**2 * (k**2).sum(1))
    ours = fourier_matrix(DATA.uv, DOMAIN) @ image.ravel() / image.sum()
    np.testing.assert_allclose(ours, expected, atol=1e-6)


@given(st.integers(0, 999))
def test_closure_quantities_ignore_station_gains_and_phases(seed):
    gains = np.exp(np.random.default_rng(seed).normal(size=(72, 9, 2)) @ [1, 3j])[DATA.scan]
    first, second = np.take_along_axis(gains, DATA.stations, 1).T
    corrupted = MODEL * first * second.conj()
    for a, b in zip(
        MISFIT(MODEL.real, MODEL.imag), MISFIT(corrupted.real, corrupted.imag), strict=True
    ):
        np.testing.assert_allclose(abs(a), abs(b), atol=0.01)


def test_closure_sets_are_minimal_and_their_errors_right():
    counts = np.array([len(np.unique(DATA.stations[DATA.scan == s])) for s in np.unique(DATA.scan)])
    assert len(MISFIT.phases.rows) == np.sum((counts - 1) * (counts - 2) // 2)
    assert len(MISFIT.amplitudes.rows) == np.sum((counts * (counts - 3) // 2).clip(0))
    assert MISFIT.chi_squared(MODEL) == pytest.approx([1, 1], abs=0.3)


def test_files_as_people_save_them_give_the_same_scans(tmp_path):
    table, path = released(DATA), tmp_path / "data.csv"
    turned = table.assign(T1=table["T2"], T2=table["T1"])
    turned[["U(lambda)", "V(lambda)", "Iphase(d)"]] *= -1
    for text in (
        "#SRC:M87,DATE(MJD):57849\n" + table.to_csv(index=False),
        turned[::-1].rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",") + "\n\n",
    ):
        path.write_text(text)
        for ours, theirs in zip(read_visibilities([path])[1:], DATA[1:], strict=True):
            if theirs is not DATA.stations:
                np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    for bad, message in [
        (table.rename(columns={"U(lambda)": "U(Glambda)"}), "must be in lambda"),
        (table.drop(columns="T2"), "no header"),
        (table.assign(**{"Isigma(Jy)": 0}), "line 2: Isigma.Jy. '0' must be positive"),
        (table[:0], "no visibility"),
    ]:
        bad.to_csv(path, index=False)
        with pytest.raises(InputError, match=message):
            read_visibilities([path])


def test_flux_outside_the_image_is_taken_off_the_intrasite_baselines():
    short = np.linalg.norm(DATA.uv, axis=1) < 1e8
    data, flux = compact(DATA._replace(values=MODEL * (1 + short)), 0.6)
    np.testing.assert_allclose(data.values, MODEL, rtol=1e-3)
    assert (flux, compact(data, 2.0)[1]) == pytest.approx((0.6, 0.6), rel=1e-3)


def test_rings_are_measured_and_modes_told_apart():
    ring = shapes.ring(RING, DOMAIN)
    assert (
        ring["diameter"] == pytest.approx(50, abs=0.5)
        and ring["centre"] < 0.01
        and ring["south"] < 0.7
    )
    images = shapes.aligned(np.stack([RING[::-1, ::-1], RING, np.roll(RING, (3, -5), (0, 1))]))
    np.testing.assert_array_equal(images[1], images[2])
    assert shapes.modes(images, DOMAIN).tolist() == [1, 0, 0]


@pytest.mark.parametrize("name", ["crescent", "disc", "double"])
def test_a_source_comes_back_as_itself(cli, name):
    truth = 0.6 * source(name, DOMAIN)
    for band in range(2):
        data = observe(np.random.default_rng(band), truth, DOMAIN)
        alternate = data._make(column[data.scan % 2 == band] for column in data)
        released(alternate).to_csv(f"{band}.csv", index=False)
    files = "--observations=0.csv,1.csv", "--output=out.nc", "--config.members=3"
    status, printed = cli(
        "--config=black_hole",
        "--mode=assimilate",
        *files,
        "--config.imaging.annealing.iterations=300",
    )
    assert status == 0, printed
    images = xr.load_dataset("out.nc")
    assert correlations(images.intensity.mean("member").values, truth) > 0.95
    assert images.intensity.sum(("x", "y")).values == pytest.approx(0.6, rel=0.05)
    assert images.chi_squared_phase.median() < 2 and images.chi_squared_amplitude.median() < 2
    peaks = images.intensity.mean("member").values
    hollow = shapes.ring(peaks, DOMAIN)["centre"], shapes.ring(truth, DOMAIN)["centre"]
    assert hollow[0] == pytest.approx(hollow[1], abs=0.25)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
