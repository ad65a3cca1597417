"""--mode=benchmark: methods side by side on the same test trajectories, in one run."""

import copy
import logging
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from preview_da import metrics, plots
from preview_da.assimilation.base import assimilate
from preview_da.errors import DivergenceError
from preview_da.io.files import write_json, write_text
from preview_da.parallel import workers

from . import flops
from .job import Job, Twin
from .methods import Method, check_name, make_method
from .outputs import hardware, report_header, save_figure
from .report import markdown

log = logging.getLogger("preview_da")

# The setting that trades time for accuracy, and the other values at which it is also run.
EFFORTS: dict[str, tuple[str, tuple[int, ...]]] = {
    "enkf": ("size", (3,)),
    "letkf": ("size", (3, 8)),
    "4dvar": ("iterations", (1, 4, 100)),
    "4dvar_strong": ("iterations", (1, 4)),
    "tto": ("iterations", (1, 5)),
    "joint_ar": ("steps", (2, 16)),
    "sda": ("steps", (2, 16)),
}


def _levels(job: Job, name: str, seen: list) -> list[tuple[str, Method]]:
    """The method as configured, then at other levels of effort."""
    method = make_method(job, name, seen)
    if name not in EFFORTS:
        return [("", method)]
    key, values = EFFORTS[name]
    levels = [(f"{key}={job.config.baselines[name][key]}", method)]
    for value in values:
        if key in method.settings:
            other = copy.copy(method)  # Shares the compiled program.
            other.settings = method.settings | {key: value}
        else:
            other = make_method(job.with_setting(f"baselines.{name}.{key}", value), name, seen)
        levels.append((f"{key}={value}", other))
    return levels


def _measure(job: Job, method: Method, twin: Twin) -> tuple[dict[str, Any], np.ndarray | None]:
    first, truth, seen = twin
    row: dict[str, Any] = {"lead": method.lead, "trajectories": len(first)}
    try:
        members = method.ensemble or (job.config.members if method.random else 1)
        result = method(job.config.seed, first, seen, members)
    except DivergenceError:
        return row | {"diverged": True}, None
    return row | {
        "scores": metrics.scores(result.states, truth, job.system),
        "compile_seconds": result.compile_seconds,
        "seconds_a_trajectory": result.sampling_seconds / len(first),
        "memory_bytes": result.memory_bytes,
    }, result.states


def _flops(method: Method, x0: Any, seen: Any) -> float:
    def run(weights: Any) -> Any:
        steered = method.build((*weights[:2], None), {})  # No recovery: it does not run on track.
        return assimilate(jax.random.key(0), steered, x0, seen).x

    return flops.count(dce_jaxpr(jax.make_jaxpr(run)(method.weights).jaxpr, [True])[0])


def _task(job: Job, names: list[str]) -> list[dict[str, Any]]:
    settings, cores = job.config.benchmark, len(workers())
    twin = job.twin("test", job.config.test.count, job.config.test.frames)
    rows, ours = [], None
    for name, levels in {name: _levels(job, name, twin.seen) for name in names}.items():
        # A multiple of the cores, so that slow methods keep all of them busy too.
        count = -(-settings.fewer.get(name, job.config.test.count) // cores) * cores
        part = Twin(twin.first[:count], twin.truth[:count], twin.seen[:count])
        for index, (effort, method) in enumerate(levels):
            row, states = _measure(job, method, part)
            row = {
                "task": job.config.task,
                "method": name,
                "effort": effort,
                "full": not index,
            } | row
            if name == "control" and states is not None:
                ours = states
                if not method.lead:  # The count is exact only without forecasts ahead.
                    row["flops_a_trajectory"] = _flops(method, twin.first[0], twin.seen[0])
            if ours is not None:
                row["control_scores"] = metrics.scores(ours[:count], part.truth, job.system)
            log.info("%s: %s %s done", job.config.task, name, effort)
            rows.append(row)
    return rows


def run(job: Job) -> None:
    settings = job.config.benchmark
    names = sorted(settings.methods.split(","), key=lambda name: name != "control")
    for name in names:
        check_name(name)
    report: dict[str, Any] = report_header(job) | {"hardware": hardware()}
    report["frames"], report["matmul_rate"] = job.config.test.frames, flops.matmul_rate()
    report["rows"], report["weights"] = [], {}
    for task in settings.tasks.split(","):
        other = job.with_setting("task", task).with_setting("test.count", settings.count)
        rows = _task(other, names)
        report["rows"] += rows
        report["weights"][task] = other.used
        curves: dict[str, list[tuple[float, float]]] = {}
        for row in rows:
            if "scores" in row:
                point = row["seconds_a_trajectory"], next(iter(row["scores"].values()))["value"]
                curves.setdefault(row["method"], []).append(point)
        figure = plots.error_against_time(curves, f"{task}, forecaster {job.forecaster_name}")
        save_figure(job.workdir / f"benchmark-{task}.png", figure)
        write_json(job.workdir / "benchmark.json", report)
        write_text(job.workdir / "benchmark.md", markdown(report))
    print(markdown(report))
    print(f"Wrote benchmark.md, benchmark.json and a figure for each task in {job.workdir}")
