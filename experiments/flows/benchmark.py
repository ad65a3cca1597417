"""--mode=benchmark: noise against schedule against resolution, and then the forecasts."""

from itertools import product
from typing import Any

from preview_da import plots
from preview_da.errors import InputError
from preview_da.io.files import write_json, write_text

from ..job import Job
from ..outputs import hardware, report_header, save_figure
from . import forecasts
from .drawing import Choice
from .scoring import LEGEND, Comparison, formatted


def _choices(job: Job) -> list[Choice]:
    """The talk's plain RK4 under each schedule, and the config's own choice for each noise."""
    settings, own = job.config.benchmark, Choice.of(job)
    noises = settings.noises.split(",") if settings.noises else []
    choices = [
        Choice(noise, name, "exponential" if name == "per_wavenumber" else "rk4", steps)
        for noise, name, steps in product(
            noises, settings.schedules.split(","), settings.steps or (own.steps,)
        )
    ]
    return list(dict.fromkeys(choices + [own._replace(noise=noise) for noise in noises]))


def run(job: Job) -> None:
    config, choices = job.config, _choices(job)
    if config.benchmark.sizes and "size" not in config.system:
        raise InputError("benchmark.sizes needs a system with a size")
    jobs = [job.with_setting("system.size", size) for size in config.benchmark.sizes] or [job]
    report: dict[str, Any] = {"hardware": hardware(), "rows": [], "weights": {}}
    parts, panels = [f"# Benchmark: {config.system.get('name', 'own fields')}", hardware()], {}
    for sized in jobs if choices else []:
        comparison, label = Comparison(sized), " × ".join(map(str, sized.system.domain.shape))
        comparison.run(choices)
        report["rows"] += comparison.rows
        report["weights"][label], panels[label] = sized.used, comparison.spectra
        parts += [f"## Grid {label}", formatted(comparison.rows)]
    if panels:
        parts.insert(2, LEGEND)
        save_figure(job.workdir / "benchmark.png", plots.spectra(panels))
    if "forecaster" in config.train:
        report["forecasts"], figure = forecasts.compare(job)
        report["weights"]["forecasts"] = job.used
        parts += ["## Forecasts", forecasts.legend(job), formatted(report["forecasts"])]
        save_figure(job.workdir / "benchmark-forecasts.png", figure)
    write_json(job.workdir / "benchmark.json", report_header(job) | report)
    write_text(job.workdir / "benchmark.md", "\n\n".join(parts) + "\n")
    print(*parts, f"Wrote benchmark.md, benchmark.json and figures in {job.workdir}", sep="\n\n")
