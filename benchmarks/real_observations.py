"""The general controller beside OI and the LETKF where real observations are awkward.

python -m benchmarks.real_observations WORKDIR [TRAJECTORIES]
"""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.job import Job
from experiments.printing import table
from preview_da import metrics
from preview_da.model.methods import make_method
from preview_da.model.twin import twin
from preview_da.observations.streams import on_grid
from preview_da.settings.running import Run, Trial
from preview_da.systems.base import trajectory
from preview_da.systems.kolmogorov import kolmogorov

NOISE, FRAMES = 0.1, 60
CELLS = np.indices((64, 64))


def pattern(name: str, frame: int, rng: np.random.Generator) -> np.ndarray:
    """Where both fields are seen. Training has neither tracks nor clusters."""
    x, y = CELLS
    if name == "tracks":  # Slanted lines that move on at every second frame.
        return ((x + 2 * y + 7 * frame) % 32 == 0) & (frame % 2 == 0)
    if name == "clusters":  # Dense patches over a thin network, at every third frame.
        near = np.hypot((x + 8) % 32 - 16, (y + x // 32 * 16) % 32 - 16) < 7
        return (rng.random(x.shape) < np.where(near, 0.25, 0.02)) & (frame % 3 == 0)
    return (x % 4 == 0) & (y % 4 == 0) & (frame % 4 == 0)


def observe(truth: np.ndarray, name: str, stated: float = NOISE) -> list:
    rng = np.random.default_rng(0)
    seen = np.stack([pattern(name, frame + 1, rng) for frame in range(FRAMES)])[..., None]
    values = np.where(seen, truth + NOISE * rng.standard_normal(truth.shape), np.nan)
    return [on_grid([np.eye(64)] * 2, each, stated) for each in values]


def main(workdir: str, count: str = "2") -> None:
    stages, rows = Job("general", [], Path(workdir)).model.stages, []
    first, truth, *_ = twin(stages, Trial(count=int(count), frames=FRAMES), 0)
    simulator = kolmogorov(forcing=1.1).simulator
    assert simulator is not None
    keys = jax.random.split(jax.random.key(77), int(count))
    forced = np.stack([trajectory(key, simulator, FRAMES + 1) for key in keys])
    cases = {
        "tracks": (first, truth, observe(truth, "tracks")),
        "clusters": (first, truth, observe(truth, "clusters")),
        "masked_s4": (first, truth, observe(truth, "masked_s4")),
        "masked_s4, noise stated as 0.05": (first, truth, observe(truth, "masked_s4", 0.05)),
        "masked_s4, noise stated as 0.2": (first, truth, observe(truth, "masked_s4", 0.2)),
        "masked_s4, forcing 10% higher": (
            forced[:, 0],
            forced[:, 1:],
            observe(forced[:, 1:], "masked_s4"),
        ),
    }
    for case, (start, true, seen) in cases.items():
        row: dict[str, Any] = {"observations": case}
        for name in ("control", "oi", *["letkf"] * ("," not in case)):
            result = make_method(stages, Run(name, lead=6), seen, start)(start, seen)
            row[name] = f"{metrics.rmsd(result.states[:, 0] - true):.4f}"
            row[f"{name} s"] = f"{result.sampling_seconds / len(start):.2f}"
            if name == "control":
                row["off track"] = int(result.diagnostics["off_track"].sum())
        rows.append(row)
    print(table(rows), end="\n\n")

    rows, seen = [], cases["masked_s4"][2]
    unseen = ~np.stack([each.mask for each in seen]).any((0, 1))
    for name in ("control", "letkf"):
        states = make_method(stages, Run(name, 16, lead=6), seen, first)(first, seen, 16).states
        scores = metrics.scores(states, truth, stages.system)
        row = {"16 members": name}
        row |= {key: f"{x['value']:.3g}" for key, x in scores.items() if key.startswith("v")}
        elsewhere = metrics.spread_skill(states[..., unseen].swapaxes(0, 1), truth[..., unseen])
        rows.append(row | {"spread/skill where unobserved": f"{elsewhere:.2f}"})
    print(table(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
