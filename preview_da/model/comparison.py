"""Methods side by side on the same test trajectories, in one run."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from preview_da import flops, metrics
from preview_da.assimilation.base import assimilate
from preview_da.errors import DivergenceError
from preview_da.model.methods import Method, make_method
from preview_da.model.stages import Stages
from preview_da.model.twin import Twin, twin
from preview_da.parallel import workers
from preview_da.settings.running import Run, Trial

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


def _levels(stages: Stages, run: Run, cases: Twin) -> list[tuple[str, Method]]:
    """The method as configured, then at other levels of effort."""
    method = make_method(stages, run, cases.seen, cases.first)
    if run.method not in EFFORTS:
        return [("", method)]
    key, values = EFFORTS[run.method]
    levels = [(f"{key}={method.brief.options[key]}", method)]
    for value in values:
        if key in method.options:
            other = copy.copy(method)  # Shares the compiled program.
            other.options = method.options | {key: value}
        else:
            changed = replace(run, options=run.options | {key: value})
            other = make_method(stages, changed, cases.seen, cases.first)
        levels.append((f"{key}={value}", other))
    return levels


def _measure(method: Method, cases: Twin) -> tuple[dict[str, Any], np.ndarray | None]:
    first, truth, seen, _ = cases
    row: dict[str, Any] = {"lead": method.lead, "trajectories": len(first)}
    try:
        members = method.ensemble or (method.brief.run.members if method.random else 1)
        result = method(first, seen, members)
    except DivergenceError:
        return row | {"diverged": True}, None
    return row | {
        "scores": metrics.scores(result.states, truth, method.brief.stages.system),
        "compile_seconds": result.compile_seconds,
        "seconds_a_trajectory": result.sampling_seconds / len(first),
        "memory_bytes": result.memory_bytes,
    }, result.states


def _flops(method: Method, x0: Any, seen: Any) -> float:
    def run(weights: Any) -> Any:
        steered = method.build((*weights[:2], None), {})  # No recovery: it does not run on track.
        return assimilate(jax.random.key(0), steered, x0, seen).x

    return flops.count(dce_jaxpr(jax.make_jaxpr(run)(method.weights).jaxpr, [True])[0])


def compare(
    stages: Stages, runs: Sequence[Run], trial: Trial, fewer: Mapping[str, int]
) -> list[dict[str, Any]]:
    """See `Model.compare`."""
    runs, cores = sorted(runs, key=lambda run: run.method != "control"), len(workers())
    cases = twin(stages, trial, runs[0].seed)
    rows, ours = [], None
    for name, levels in {run.method: _levels(stages, run, cases) for run in runs}.items():
        # A multiple of the cores, so that slow methods keep all of them busy too.
        count = -(-fewer.get(name, trial.count) // cores) * cores
        part = cases.head(count)
        for index, (effort, method) in enumerate(levels):
            measured, states = _measure(method, part)
            row = {
                "task": trial.task,
                "method": name,
                "effort": effort,
                "full": not index,
            } | measured
            if name == "control" and states is not None:
                ours = states
                if not (
                    method.lead or stages.is_empirical
                ):  # The count is exact only without forecasts ahead.
                    row["flops_a_trajectory"] = _flops(method, cases.first[0], cases.seen[0])
            if ours is not None:
                row["control_scores"] = metrics.scores(
                    ours[:count], part.truth[: len(ours)], stages.system
                )
            log.info("%s: %s %s done", trial.task, name, effort)
            rows.append(row)
    return rows
