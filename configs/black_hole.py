"""Black-hole imaging from closure quantities, by PnP-DM. See docs/black-hole.md."""

from ml_collections import ConfigDict

__all__ = ["own_images", "smoke"]


def configure(config: ConfigDict) -> None:
    config.experiment, config.train, config.method = "black_hole", "flow", "pnp_dm"
    config.system = ConfigDict(dict(name="radio_sources", size=64, extent=128.0))
    config.data.train.update(count=16, frames=2048)
    config.data.validation.update(count=1, frames=256)
    config.members, config.sampler.steps = 32, 10
    config.calibrated = False
    config.flow.design.update(widths=(16, 32, 48, 64), noises="white", compact=True)
    config.flow.schedule.update(steps=50_000, batch=4, learning_rate=0.007)
    config.imaging = ConfigDict(
        dict(
            source="crescent",
            flux=0.6,
            flux_error=0.002,
            systematic=0.03,
            phases=True,
            symmetric=True,
            poor_fit=5.0,
            slack=1.0,
            langevin=dict(steps=4, size=0.5, reach=1.5),
            annealing=dict(iterations=600, calls=3, start=10.0, end=0.02, hold=0.1),
        )
    )


def own_images(config: ConfigDict) -> None:
    """Trains the prior on --config.data.path=FILE."""
    config.system, config.data = ConfigDict({"periodic": "auto"}), ConfigDict({"path": ""})
    config.imaging.symmetric = False


def smoke(config: ConfigDict) -> None:
    config.members, config.imaging.annealing.iterations = 4, 10
    config.imaging.poor_fit = 1e30
