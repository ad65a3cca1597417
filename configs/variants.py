"""Variants: `--config=NAME:VARIANT` applies the function of that name. Commas chain them."""

from ml_collections import ConfigDict

__all__ = ["hybrid", "paper", "smoke"]


def hybrid(config: ConfigDict) -> None:
    """The forecaster corrects a coarse solver, so it needs the equations."""
    config.forecaster.architecture.core = "solver"


def paper(config: ConfigDict) -> None:
    """The paper as written. It needs an accelerator."""
    if config.experiment != "assimilation":  # Those configs set their own.
        return
    if "path" not in config.data:
        config.data.train.update(count=819, frames=64)
        config.data.validation.update(count=102, frames=64)
    config.test.count = 103
    if config.forecaster.architecture.process == "ddim":
        config.forecaster.architecture.core = "none"
    config.forecaster.architecture.update(denoiser_widths=(128, 256, 384), denoiser_blocks=3)
    config.forecaster.denoiser.update(steps=1_000_000, batch=32, learning_rate=1e-3)
    config.controller.design.update(
        reach=15,
        arrivals=1,
        innovation=False,
        gamma=0.1,
        reader_widths=(128, 256),
        planner_widths=(128, 256),
    )
    config.controller.design.update(lookahead=15, adaptive=False, patterns=0, head_width=128)
    config.controller.design.update(modes=0, latent=0)
    config.controller.objective.full_state = 0.0
    config.controller.curriculum.update(tasks=config.task, window=16, episode=1)
    config.controller.schedule.update(steps=100_000, batch=16, learning_rate=1e-3)


def smoke(config: ConfigDict) -> None:
    """Tiny: it checks an installation in a minute or two, and its results mean nothing."""
    if "refinement" in config.system and "spin_up" in config.system:
        config.system.update(refinement=1, spin_up=16)
    if "path" not in config.data:
        config.data.train.update(count=4, frames=32)
        config.data.validation.update(count=1, frames=20)
    config.test.update(count=2, frames=16)
    config.flow.design.update(widths=(8,), blocks=0)
    config.flow.schedule.steps, config.assess = 50, False
    config.forecaster.empirical.update(
        widths=(8,), amplitude_widths=(8,), steps=50, amplitude_steps=50
    )
    config.forecaster.architecture.update(
        substeps=4, widths=(8,), blocks=0, denoiser_widths=(8,), denoiser_blocks=0
    )
    # Compiling takes most of the time, so only one stage learns the dynamics.
    core = 300 * (config.forecaster.architecture.core == "spectral")
    for stage, steps in dict(core=core, mean=300 - core, rollout=0, denoiser=50).items():
        config.forecaster[stage].update(steps=steps, batch=1)
    config.controller.design.update(reader_widths=(8,), planner_widths=(8,), head_width=8)
    config.controller.design.modes = min(config.controller.design.modes, 4)
    config.controller.curriculum.update(window=4, episode=2)
    config.controller.start = ""
    if not config.controller.design.adaptive:
        config.controller.curriculum.tasks = config.task
    config.controller.schedule.update(steps=100, batch=1, learning_rate=0.02)
