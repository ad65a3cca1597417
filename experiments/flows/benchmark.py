"""--mode=benchmark: noise against schedule against resolution, and then the forecasts."""

from dataclasses import replace
from itertools import product
from typing import Any

from preview_da import plots
from preview_da.errors import InputError
from preview_da.io.files import write_figure, write_json, write_text
from preview_da.model.results import report_header
from preview_da.settings.running import Drawing, Run

from ..job import Job
from ..printing import formatted, hardware
from .evaluate import LEGEND

FORECASTS = (
    "{members} members from each of {count} states, against as many of the "
    "simulator's. A forecast takes {steps} calls of the denoiser. "
    "mean_error is the RMS error of the conditional mean, less its sampling error. spread is a "
    "multiple of the simulator's. crps is against each of its members. enstrophy_kl compares "
    "kernel estimates of the total enstrophy's density, with a bootstrap error. The second "
    "simulator ensemble is the sampling floor. speed is a multiple of the simulator's."
)


def _choices(job: Job) -> list[Drawing]:
    """Plain RK4 under each schedule, and the config's own choice for each noise."""
    settings, own = job.config.benchmark, job.drawing
    noises = settings.noises.split(",") if settings.noises else []
    choices = [
        Drawing(noise, name, "exponential" if name == "per_wavenumber" else "rk4", steps, False)
        for noise, name, steps in product(
            noises, settings.schedules.split(","), settings.steps or (own.steps,)
        )
    ]
    return choices + [replace(own, noise=noise) for noise in noises]


def run(job: Job) -> None:
    """One table for each resolution."""
    config, choices, settings = job.config, _choices(job), job.config.benchmark
    if settings.sizes and "size" not in config.system:
        raise InputError("benchmark.sizes needs a system with a size")
    models = [job.with_setting("system.size", size).model for size in settings.sizes] or [job.model]
    report: dict[str, Any] = {"hardware": hardware(), "rows": [], "weights": {}}
    parts, panels = [f"# Benchmark: {config.system.get('name', 'own fields')}", hardware()], {}
    for model in models if choices else []:
        scores, label = (
            model.score_flow(job.trial, config.seed),
            " × ".join(map(str, model.system.domain.shape)),
        )
        scores.run(choices)
        report["rows"] += scores.rows
        report["weights"][label], panels[label] = model.stages.used, scores.spectra
        parts += [f"## Grid {label}", formatted(scores.rows)]
    if panels:
        parts.insert(2, LEGEND)
        write_figure(job.workdir / "benchmark.png", plots.spectra(panels))
    if "forecaster" in config.train:
        report["forecasts"], figure = job.model.score_forecasts(
            settings.count, settings.members, config.seed
        )
        report["weights"]["forecasts"] = job.model.stages.used
        legend = FORECASTS.format(
            members=settings.members, count=settings.count, steps=config.sampler.steps
        )
        parts += ["## Forecasts", legend, formatted(report["forecasts"])]
        write_figure(job.workdir / "benchmark-forecasts.png", figure)
    header = report_header(job.model.stages, Run(**job.run()), benchmark=settings.to_dict())
    write_json(job.workdir / "benchmark.json", header | report)
    write_text(job.workdir / "benchmark.md", "\n\n".join(parts) + "\n")
    print(*parts, f"Wrote benchmark.md, benchmark.json and figures in {job.workdir}", sep="\n\n")
