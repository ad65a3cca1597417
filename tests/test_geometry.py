"""Distances and areas, against closed forms."""

import jax
import numpy as np
import pytest

from preview_da.geometry import Geometry, Graticule, Mesh

LON, LAT = np.arange(0, 360, 30.0), np.linspace(-90, 90, 7)
GLOBE = Geometry((12, 7), (True, False), sphere=Graticule(tuple(LON), tuple(LAT)))
RADIUS = (12 * 7 / (4 * np.pi)) ** 0.5


def test_distances_on_a_globe_are_great_circles_and_points_give_their_chords():
    a = np.array([[0, 3], [0, 3], [0, 5], [0, 6], [11.5, 3], [0, 4.5]])
    b = np.array([[11, 3], [6, 3], [6, 5], [5, 6], [0.5, 3], [3, 4.5]])
    angles = np.radians([30, 180, 60, 0, 30, 60])
    found = np.diag(jax.jit(GLOBE.distances)(a, b))
    np.testing.assert_allclose(found, RADIUS * angles, atol=1e-5)
    chord = np.linalg.norm(GLOBE.points[0, 5] - GLOBE.points[6, 5])
    assert chord == pytest.approx(RADIUS)


def test_a_pole_row_has_its_cap():
    shares = GLOBE.areas.sum(0) / GLOBE.areas.size
    np.testing.assert_allclose(shares[[0, -1]], (1 - np.cos(np.radians(15))) / 2)
    np.testing.assert_allclose(shares[1:-1], np.sin(np.radians(15)) * np.cos(np.radians(LAT[1:-1])))


def test_gaussian_rows_have_about_their_quadrature_weights():
    sines, weights = np.polynomial.legendre.leggauss(32)
    sphere = Graticule(tuple(LON), tuple(np.degrees(np.arcsin(sines))), longitude_axis=1)
    areas = Geometry((32, 12), (False, True), sphere=sphere).areas
    np.testing.assert_allclose(areas[1:-1, 0], 16 * weights[1:-1], rtol=0.005)
    np.testing.assert_allclose(areas[[0, -1], 0], 16 * weights[[0, -1]], rtol=0.07)


def test_a_box_keeps_its_aspect_and_bends_a_periodic_axis_into_a_circle():
    box = Geometry((8, 5), (True, False), spacing=(4.0, 1.0))
    distances = box.distances(np.zeros((1, 2)), np.array([[7, 0], [0, 4]]))
    np.testing.assert_allclose(distances, [[2, 2]])
    chords = np.linalg.norm(box.points[[4, 0], [0, 4]] - box.points[0, 0], axis=-1)
    np.testing.assert_allclose(chords, [16 / np.pi, 2])


def test_a_stereographic_mesh_has_its_map_factor_and_finds_places():
    def lonlat(x, y):
        return np.degrees(np.arctan2(y, x)), 90 - 2 * np.degrees(np.arctan(np.hypot(x, y) / 2))

    x, y = np.meshgrid(*[np.linspace(-0.5, 0.5, 21)] * 2, indexing="ij")
    mesh = Mesh(*(tuple(map(tuple, each)) for each in lonlat(x, y)))
    exact = 0.05**2 / (1 + (x**2 + y**2) / 4) ** 2
    np.testing.assert_allclose(mesh.solid_angles, exact, rtol=0.02)
    cells = np.random.default_rng(0).uniform(-0.5, 20.5, (50, 2))
    np.testing.assert_allclose(mesh.locate(*lonlat(*(0.05 * cells.T - 0.5))), cells, atol=0.01)
    assert np.isinf(mesh.locate(np.zeros(1), np.array([-90.0]))).all()
    geometry = Geometry((21, 21), (False, False), sphere=mesh)
    distance = geometry.distances(np.array([[10.0, 10]]), np.array([[20.0, 10]]))
    assert distance.item() == pytest.approx(2 * np.arctan(0.25) / exact.mean() ** 0.5, rel=0.01)
