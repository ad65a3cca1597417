"""How a frame's time and memory grow with the cells, the fields and the reports.

python -m benchmarks.scaling

The networks are those of `preview_da.train` on a walled grid. They are untrained, which costs the
same. The work is the number of values in a state, or of reports where those vary.
"""

from typing import Any

import jax
import numpy as np

from experiments.printing import formatted, hardware
from preview_da.assimilation.base import Assimilator
from preview_da.assimilation.controller import init_controller
from preview_da.assimilation.operational import operational
from preview_da.assimilation.runner import Runner
from preview_da.generative.forecaster import init_forecaster
from preview_da.observations.stations import at_stations
from preview_da.settings.training import FOR_RECORDS
from preview_da.systems.base import Domain, System

FRAMES, REPEATS, KEY = 8, 2, jax.random.key(0)
USUAL = {"side": 64, "fields": 2, "reports": 1000}
CASES: list[tuple[dict[str, int], int]] = [  # Each change, and the factor on the work.
    ({}, 1),
    ({"side": 512}, 64),
    ({"fields": 20}, 10),
    ({"reports": 100_000}, 100),
]


def steered(weights: Any) -> Assimilator:
    return operational(weights[0], weights[1].policy(weights[0]))


def cost(side: int, fields: int, reports: int) -> np.ndarray:
    """Milliseconds a frame, and the megabytes of the program's buffers."""
    names, rng = tuple(f"f{i}" for i in range(fields)), np.random.default_rng(0)
    system = System(Domain(names, (side, side), (0, 0), (1, 1), (False, False), 1.0))

    @jax.jit
    def untrained() -> Any:
        forecaster = init_forecaster(KEY, system, FOR_RECORDS.forecaster.architecture)
        return forecaster, init_controller(KEY, FOR_RECORDS.controller.design, forecaster)

    points, values = rng.uniform(0, side - 1, (reports, 2)), rng.normal(size=(FRAMES, reports))
    seen = at_stations(system, points, rng.integers(fields, size=reports), values, 0.1)
    first, runner = rng.standard_normal((1, side, side, fields), "float32"), Runner(steered)
    weights = untrained()
    runs = [runner(weights, 0, first, [seen]) for _ in range(REPEATS)]
    seconds = min(run.sampling_seconds for run in runs)
    return np.array([1000 * seconds / FRAMES, runs[0].memory_bytes / 1e6])


def main() -> None:
    usual, rows = cost(**USUAL), []
    for change, work in CASES:
        found = cost(**USUAL | change) if change else usual
        columns = "ms a frame", "MB", "time ÷ work", "memory ÷ work"
        figures = zip(columns, [*found, *found / usual / work], strict=True)
        rows.append(USUAL | change | dict(figures))
    print(hardware(), formatted(rows), sep="\n")


if __name__ == "__main__":
    main()
