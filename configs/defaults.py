"""The settings that every experiment shares. docs/configuration.md explains them."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def schedule(steps: int, batch: int, learning_rate: float) -> dict:
    return dict(steps=steps, batch=batch, learning_rate=learning_rate)


def defaults() -> ConfigDict:
    tasks = "masked_s4,masked_s2,downsample_x4,downsample_x2,masked_s8,masked_s4,masked_s2"
    return ConfigDict(
        dict(
            experiment="assimilation",
            task="masked_s4",
            method="control",
            members=1,
            seed=0,
            forecast_frames=0,
            lookahead=placeholder(int),
            withhold=0.0,
            animation=False,
            noise="white",
            schedule="min_lipschitz",
            integrator="exponential",
            calibrated=True,
            train="forecaster,controller",
            checkpoint_every=1000,
            test=dict(count=8, frames=60, noise_std=0.0),
            system=dict(name="kolmogorov", size=64, refinement=4, viscosity=1e-3, spin_up=64),
            data=dict(
                seed=0, train=dict(count=40, frames=256), validation=dict(count=8, frames=128)
            ),
            sampler=dict(steps=3, eta=0.0, stiffness=0.0, diffusion="optimal"),
            forecaster=dict(
                architecture=dict(
                    core="spectral",
                    refinement=1.0,
                    substeps=8,
                    widths=(32,),
                    blocks=4,
                    denoiser_widths=(12,),
                    denoiser_blocks=1,
                    process="ddim",
                    coarsen=1,
                ),
                core=schedule(5000, 2, 0.01),
                mean=schedule(14000, 2, 0.01),
                rollout=schedule(2500, 2, 0.002),
                denoiser=schedule(4000, 2, 0.01),
                frames=4,
                noise=0.01,
                seed=0,
            ),
            controller=dict(
                design=dict(
                    lookahead=15,
                    reach=2,
                    arrivals=1,
                    innovation=True,
                    adaptive=False,
                    patterns=0,
                    gamma=1.0,
                    reader_widths=(24, 32, 32),
                    planner_widths=(16, 24),
                    head_width=16,
                ),
                objective=dict(beta=float("inf"), divergence="energy", full_state=1.0),
                curriculum=dict(tasks=tasks + ",downsample_x8", window=4, episode=15, seed=0),
                schedule=schedule(4000, 2, 0.01),
                start="",
            ),
            flow=dict(
                design=dict(
                    widths=(32, 48, 64),
                    blocks=1,
                    noises="white,spectrum,rough",
                    per_wavenumber=False,
                    compact=False,
                    cells=0.0,
                ),
                schedule=schedule(15000, 4, 0.01),
                seed=0,
            ),
            window=dict(
                design=dict(frames=5, widths=(56, 64, 64), blocks=1),
                schedule=schedule(15000, 4, 0.01),
                seed=0,
            ),
            tune=dict(count=1, frames=24),
            benchmark=dict(
                tasks="masked_s2,masked_s4,downsample_x2,downsample_x4",
                methods="control,none,oi,enkf,letkf,4dvar,4dvar_strong,tto,joint_ar,sda",
                count=10,
                members=64,
                sizes=(),
                steps=(),
                noises="white,spectrum,rough",
                schedules="linear,min_lipschitz",
                fewer={"enkf": 2, "letkf": 2}
                | dict.fromkeys(("4dvar", "4dvar_strong", "tto", "joint_ar", "sda"), 1),
            ),
            baselines={
                "lead": placeholder(int),
                "oi": dict(floor=0.0005, tolerance=0.03),
                "enkf": dict(size=32, patch=2, half_width=4.0, inflation=1.0, floor=0.001),
                "letkf": dict(size=32, patch=2, half_width=4.0, inflation=1.0, floor=0.001),
                "4dvar": dict(background_scale=0.25, model_scale=1.0, floor=0.001, iterations=30),
                "4dvar_strong": dict(background_scale=1.0, floor=0.002, iterations=30),
                "tto": dict(penalty=0.1, learning_rate=0.04, iterations=50),
                "sda": dict(steps=256, corrections=1, tau=0.5, gamma=0.01, floor=0.01),
                "joint_ar": dict(steps=128, gamma=0.1, floor=0.01),
                "pnp_dm": dict(iterations=128, calls=1, start=2.0, end=0.05, noise="rough,white"),
                "dps": dict(steps=128, gamma=0.002, floor=0.01),
            },
        )
    )
