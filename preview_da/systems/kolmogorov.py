"""Kolmogorov flow on [0, 2π]²: ∂u/∂t + u·∇u = ν∇²u − ∇p + (sin 4y, 0) − 0.1u, ∇·u = 0."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.systems.base import Domain, Simulator, System, identity
from preview_da.systems.kolmogorov_coarse import pseudo_spectral
from preview_da.systems.van_leer import convection
from preview_da.transitions import Transition, block_mean

INTERVAL = 0.2
DRAG = 0.1
WAVENUMBER = 4


def _cfd(size: int) -> tuple[Any, Any]:
    import jax_cfd.base as cfd  # Slow to import, and only simulation needs it.

    return cfd, cfd.grids.Grid((size, size), domain=((0, 2 * np.pi),) * 2)


def random_velocity(key: Array, size: int) -> Array:
    """A divergence-free staggered field with top speed 3 and a spectrum that peaks at k = 4."""
    cfd, grid = _cfd(size)
    velocity = cfd.initial_conditions.filtered_velocity_field(key, grid, 3.0, WAVENUMBER)
    return jnp.stack([component.data for component in velocity], -1)


def finite_volume(size: int = 256, viscosity: float = 1e-3, forcing: float = 1.0) -> Transition:
    """One frame of jax-cfd's staggered finite-volume solver on `x[size, size, 2]`."""
    substeps = int(np.ceil(82 * size / 256))  # A Courant number of 0.5 at speed 5.

    def transition(key: Array, x: Array) -> Array:
        cfd, grid = _cfd(size)
        drive = cfd.forcings.kolmogorov_forcing(grid, scale=forcing, k=WAVENUMBER)
        drag = cfd.forcings.linear_forcing(grid, -DRAG)

        def convect(v: Any) -> tuple[Any, ...]:
            terms = convection((v[0].data, v[1].data), grid.step[0], INTERVAL / substeps)
            return tuple(
                cfd.grids.GridArray(a, u.offset, grid) for a, u in zip(terms, v, strict=True)
            )

        step = cfd.equations.semi_implicit_navier_stokes(
            density=1.0,
            viscosity=viscosity,
            dt=INTERVAL / substeps,
            grid=grid,
            convect=convect,
            forcing=lambda v: tuple(a + b for a, b in zip(drive(v), drag(v), strict=True)),
        )
        walls = cfd.boundaries.periodic_boundary_conditions(2)
        velocity = tuple(
            cfd.grids.GridVariable(cfd.grids.GridArray(x[..., i], face, grid), walls)
            for i, face in enumerate(grid.cell_faces)
        )
        velocity = jax.lax.fori_loop(0, substeps, lambda _, v: step(v), velocity)
        return jnp.stack([component.data for component in velocity], -1)

    return transition


def vorticity(x: Array) -> Array:
    """∂u/∂y − ∂v/∂x of `x[..., x, y, 2]` as one channel, by central differences of unit spacing.

    Sign and scaling are those that the SDA and pdediff benchmarks score.
    """
    u, v = x[..., :1], x[..., 1:]
    return (jnp.roll(u, -1, -2) - jnp.roll(u, 1, -2) - jnp.roll(v, -1, -3) + jnp.roll(v, 1, -3)) / 2


def dissipation(x: Array, viscosity: float) -> Array:
    """2ν⟨S:S⟩ of `x[..., x, y, 2]`, by central differences."""
    width = 4 * np.pi / x.shape[-2]
    dx, dy = ((jnp.roll(x, -1, axis) - jnp.roll(x, 1, axis)) / width for axis in (-3, -2))
    strain = dx[..., 0] ** 2 + dy[..., 1] ** 2 + (dy[..., 0] + dx[..., 1]) ** 2 / 2
    return 2 * viscosity * strain.mean((-2, -1))


def kolmogorov(
    size: int = 64,
    refinement: int = 4,
    viscosity: float = 1e-3,
    forcing: float = 1.0,
    spin_up: int = 64,
) -> System:
    """The flow simulated on a grid `refinement` times finer, and kept as `size`² block means."""
    spacing = 2 * np.pi / size
    stagger = 1 / (2 * refinement)
    domain = Domain(
        fields=("u", "v"),
        shape=(size, size),
        origin=(spacing / 2, spacing / 2),
        spacing=(spacing, spacing),
        periodic=(True, True),
        interval=INTERVAL,
        displacement=((stagger, 0), (0, stagger)),
    )
    phase = WAVENUMBER * np.broadcast_to(domain.coords["y"], domain.shape)
    return System(
        domain,
        Simulator(
            initial=partial(random_velocity, size=size * refinement),
            transition=finite_volume(size * refinement, viscosity, forcing),
            spin_up=spin_up,
            coarsen=partial(block_mean, factor=refinement),
        ),
        features=vorticity,
        static=np.stack([np.sin(phase), np.cos(phase)], -1).astype("float32"),
        fixed_mean=True,
        shifts=(1, size // WAVENUMBER),
        solver=pseudo_spectral(
            size, refinement, viscosity, DRAG, lambda y: forcing * np.sin(WAVENUMBER * y), INTERVAL
        ),
        velocity=lambda x: x * (INTERVAL / spacing),
        views={"velocity": identity, "vorticity": vorticity},
        quantities={"dissipation": partial(dissipation, viscosity=viscosity)},
    )
