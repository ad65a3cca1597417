"""Black-hole imaging from closure quantities, by PnP-DM. See docs/black-hole.md."""

from ml_collections import ConfigDict

from preview_da.applications.imaging.settings import MEMBERS, Imaging

__all__ = ["own_images", "smoke"]


def configure(config: ConfigDict) -> None:
    config.experiment, config.train, config.method = "black_hole", "flow", "pnp_dm"
    config.system = ConfigDict(dict(name="radio_sources", size=64, extent=128.0))
    config.data.train.update(count=16, frames=2048)
    config.data.validation.update(count=1, frames=256)
    config.members, config.sampler.steps = MEMBERS, 10
    config.calibrated = False
    config.flow.design.update(widths=(16, 32, 48, 64), noises="white", compact=True)
    config.flow.schedule.update(steps=50_000, batch=4, learning_rate=0.007)
    config.imaging = ConfigDict(Imaging().to_dict())


def own_images(config: ConfigDict) -> None:
    """Trains the prior on --config.data.path=FILE."""
    config.system, config.data = ConfigDict({"periodic": "auto"}), ConfigDict({"path": ""})
    config.imaging.symmetric = False


def smoke(config: ConfigDict) -> None:
    config.members, config.imaging.annealing.iterations = 4, 10
    config.imaging.poor_fit = 1e30
