"""The invariant measure of stochastic Allen–Cahn. Weights are shipped for N = 32, 64 and 128."""

from ml_collections import ConfigDict


def configure(config: ConfigDict) -> None:
    config.experiment, config.train = "flow", "flow"
    config.system = ConfigDict(dict(name="allen_cahn", size=128, factor=0.5))
    config.noise, config.sampler.steps = "spectrum", 5
    config.calibrated = False  # This flow loses no variance.
    config.data.train.update(count=8, frames=16_384)
    config.data.validation.update(count=1, frames=1024)
    config.test.update(count=1, frames=20_000)
    config.flow.design.update(widths=(8, 8, 12, 16, 16), noises="spectrum,white,rough")
    config.flow.design.update(per_wavenumber=True, cells=0.8)
    config.flow.schedule.update(steps=3000, batch=64, learning_rate=0.005)
    config.benchmark.update(sizes=(32, 64, 128), noises="white,spectrum")
