"""The general controller beside the LETKF, where observations are noisy, sparse or misdescribed.

python -m benchmarks.real_observations WORKDIR [TRAJECTORIES]

Scores leave out the first 20 of 60 frames. The 32-member LETKF is shown with the best of a few
settings on these very trajectories, which favours it.
"""

import sys
from pathlib import Path

import numpy as np

from experiments.job import Job
from experiments.printing import hardware, table
from preview_da import metrics
from preview_da.assimilation.runner import Result
from preview_da.model.methods import make_method
from preview_da.model.twin import twin
from preview_da.observations.streams import on_grid
from preview_da.settings.running import Run, Trial

NOISE, FRAMES, SKIP, LEAD = 0.1, 60, 20, 6
X, Y = np.indices((64, 64))
NETWORKS = ("masked_s4", "scattered", "sites_25", "half_100", "tracks")
LETKF = ({"half_width": 25.0, "inflation": 1.18}, {"half_width": 32.0, "inflation": 1.04})
LARGE_LETKF = {"size": 128, "half_width": 60.0, "inflation": 1.05}


def pattern(name: str, rng: np.random.Generator) -> np.ndarray:
    """`[frame, x, y]`: where both fields are seen. Training has no tracks."""
    frames = np.arange(1, FRAMES + 1)[:, None, None]
    if name == "tracks":  # Slanted lines that move on at every second frame.
        return ((X + 2 * Y + 7 * frames) % 32 == 0) & (frames % 2 == 0)
    if name == "scattered":  # 5% of the cells, at gaps of 1 to 6 frames.
        arrives = np.isin(frames, np.cumsum(rng.integers(1, 7, FRAMES)))
        return arrives & (rng.random((FRAMES, *X.shape)) < 0.05)
    if name == "masked_s4":
        return (X % 4 == 0) & (Y % 4 == 0) & (frames % 4 == 0)
    cells, count = (X.size, 25) if name == "sites_25" else (X.size // 2, 100)
    return np.isin(64 * X + Y, rng.choice(cells, count, replace=False)) & (frames > 0)


def observe(truth: np.ndarray, name: str, stated: float = NOISE, biased: float = 0.0) -> list:
    """The share `biased` of the cells reads 4 errors too high."""
    rng = np.random.default_rng(0)
    seen, noise = pattern(name, rng)[..., None], rng.standard_normal(truth.shape)
    noise += 4 * (rng.random((*X.shape, 1)) < biased)
    return [
        on_grid([np.eye(64)] * 2, x, stated) for x in np.where(seen, truth + NOISE * noise, np.nan)
    ]


def scores(result: Result, truth: np.ndarray, where: slice = np.s_[:]) -> dict[str, float]:
    """Of the members, or else of a Gaussian with the run's `std`."""
    states, truth = result.states.swapaxes(0, 1)[:, :, SKIP:], truth[:, SKIP:]
    error = (states.mean(0) - truth)[:, :, where]
    if len(states) > 1:
        spread = metrics.rmsd(states.std(0, ddof=1)[:, :, where])
        crps = metrics.crps(states, truth)[:, :, where].mean()
    else:
        std = result.diagnostics["std"][:, 0, SKIP:][:, :, where]
        spread, crps = metrics.rmsd(std), metrics.gaussian_crps(error, std).mean()
    row = {"RMSD": metrics.rmsd(error), "spread/skill": spread / metrics.rmsd(error), "CRPS": crps}
    return row | {"ms a frame": 1000 * result.sampling_seconds / len(truth) / FRAMES}


def main(workdir: str, count: str = "4") -> None:
    stages, rows = Job("general", [], Path(workdir)).model.stages, []
    first, truth, *_ = twin(stages, Trial(count=int(count), frames=FRAMES), 0)
    print(hardware())

    def show(observations: str, method: str, row: dict[str, float]) -> None:
        rows.append({"observations": observations, "method": method})
        rows[-1] |= {name: f"{value:.3g}" for name, value in row.items()}

    def once(run: Run, seen: list) -> Result:
        return make_method(stages, run, seen, first)(first, seen, run.members)

    dense = observe(truth, "masked_s4")
    control = make_method(stages, Run(), dense, first)
    for name in NETWORKS:
        seen = observe(truth, name)
        show(name, "control", scores(result := control(first, seen), truth))
        if name == "half_100":
            show("its unseen half", "control", scores(result, truth, slice(32, None)))
        letkf = make_method(stages, Run("letkf", 32, lead=LEAD), seen, first)
        found = []
        for options in LETKF:
            letkf.options |= options
            found.append(scores(letkf(first, seen, 32), truth))
        show(name, "LETKF, 32", min(found, key=lambda row: row["CRPS"]))
    large = Run("letkf", 32, lead=LEAD, options=LARGE_LETKF)
    show("masked_s4", "LETKF, 128", scores(once(large, dense), truth))
    show("masked_s4", "control, 16 members", scores(once(Run(members=16), dense), truth))
    for case, changes in {
        "error stated as 0.03": {"stated": 0.03},
        "error stated as 0.3": {"stated": 0.3},
        "a tenth biased by 4 errors": {"biased": 0.1},
    }.items():
        result = control(first, observe(truth, "masked_s4", **changes))
        show(f"masked_s4, {case}", "control", scores(result, truth))
    print(table(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
