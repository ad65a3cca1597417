"""Wall time and peak memory of every mode and the main library calls, start-up included.

python -m benchmarks.interfaces WORKDIR

A cold run has an empty compilation cache, and a warm one repeats it. WORKDIR keeps simulated data.
"""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xarray as xr

from experiments.printing import hardware, table

from .processes import MAIN, run

LIBRARY = """
import sys, jax, numpy as np
from preview_da.assimilation.base import assimilate
from preview_da.assimilation.control import preview_control
from preview_da.generative.sampler import as_transition
from preview_da.io.models import shipped
from preview_da.observations.tasks import Task
from preview_da.transitions import rollout
(f, c), key, frames = shipped("kolmogorov"), jax.random.key(0), int(sys.argv[1])
x = np.zeros((64, 64, 2), "float32")
states = jax.jit(lambda f: rollout(key, as_transition(f.sampler()), x, frames))(f)
seen = Task.named("masked_s4").observe(np.asarray(states))
steer = lambda f, c, y: assimilate(key, preview_control(f.sampler(), c.policy(f)), x, y).x
jax.jit(steer)(f, c, seen).block_until_ready()
"""


def observe(states: Path, path: Path) -> None:
    with xr.open_dataset(states) as free:
        seen = free.isel(time=slice(1, None)).coarsen(x=4, y=4).mean()
    for field in seen.values():
        field.attrs = {"noise_std": 0.0, "cell_methods": "x: y: mean"}
    seen.to_netcdf(path)


def cases(workdir: str, scratch: Path) -> Iterator[tuple[str, str, list]]:
    """A name, a size, and Python's arguments. `{}` stands for a fresh folder."""
    yield "`import jax, flax, xarray`", "", ["-c", "import jax, flax, xarray"]
    yield "`--help`", "", [*MAIN, "--help"]
    kept, output = f"--workdir={workdir}", f"--output={scratch}/out.nc"
    for scale in (1, 10):
        frames, flow = 60 * scale, [*MAIN, "--config=downsample_x4"]
        sample = (
            "--mode=sample",
            f"--config.forecast_frames={frames}",
            f"--initial_state={scratch}/first.nc",
        )
        yield "`sample`", f"{frames} frames", [*flow, *sample, output]
        observe(scratch / "out.nc", scratch / "seen.nc")
        files = f"--observations={scratch}/seen.nc", sample[2], output
        yield "`assimilate`", f"{frames} frames", [*flow, "--mode=assimilate", *files]
        count = f"--config.test.count={scale}"
        yield "`evaluate`", f"{scale} × 60 frames", [*flow, kept, count]
        side = "--config.benchmark.methods=oi", "--config.benchmark.tasks=downsample_x4"
        yield (
            "`benchmark` of OI",
            f"{scale} × 60 frames",
            [*flow, kept, "--mode=benchmark", *side, count.replace("test", "benchmark")],
        )
        tune = "--mode=tune", "--config.method=oi", f"--config.tune.frames={12 * scale}"
        yield "`tune` of OI", f"{12 * scale} frames", [*flow, kept, *tune]
        line = *MAIN, "--config=kuramoto_sivashinsky", "--workdir={}", "--mode=simulate"
        yield (
            "`simulate`, Kuramoto–Sivashinsky",
            f"{8 * scale} × 1,024 frames",
            [*line, f"--config.data.train.count={8 * scale}"],
        )
        line = *MAIN, "--config=allen_cahn:smoke", "--workdir={}", "--mode=train"
        yield (
            "`train`, a small flow",
            f"{100 * scale} steps",
            [*line, f"--config.flow.schedule.steps={100 * scale}"],
        )
        draws = (
            "--config=stochastic_navier_stokes",
            "--mode=sample",
            f"--config.members={8 * scale}",
        )
        yield "`sample`, Navier–Stokes flow", f"{8 * scale} fields", [*MAIN, *draws, output]
        yield "library: `rollout`, then `assimilate`", f"{frames} frames", ["-c", LIBRARY, frames]


def long_runs(scratch: Path) -> list[dict[str, str]]:
    """Observations of a free forecast stand in for a long truth."""
    rows, flow = [], [*MAIN, "--config=downsample_x4", f"--initial_state={scratch}/first.nc"]
    for frames in (1000, 10_000):
        run(
            *flow,
            "--mode=sample",
            f"--config.forecast_frames={frames}",
            f"--output={scratch}/long.nc",
        )
        observe(scratch / "long.nc", scratch / "seen.nc")
        done = run(
            *flow,
            "--mode=assimilate",
            f"--observations={scratch}/seen.nc",
            f"--output={scratch}/long.nc",
        )
        rows.append(
            {
                "frames": str(frames),
                "s": f"{done.seconds:.0f}",
                "peak MB": f"{done.peak_megabytes:.0f}",
            }
        )
    return rows


def main(workdir: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, rows = Path(name), []
        data = "--config=downsample_x4", "--mode=simulate", "--config.test.count=10"
        folder = run(*MAIN, *data, f"--workdir={workdir}").printed.split(" in ")[-1].strip()
        xr.load_dataset(f"{folder}/test-0000.nc").isel(time=[0]).to_netcdf(scratch / "first.nc")
        for label, size, arguments in cases(workdir, scratch):
            cache: dict[str, Any] = {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=name)}
            cold, warm = (
                run(
                    *(str(x).replace("={}", f"={tempfile.mkdtemp(dir=name)}") for x in arguments),
                    **cache,
                )
                for _ in range(2)
            )
            sampling = re.search(r"sampling took ([\d.]+)", warm.printed)
            row = {
                "call": label,
                "size": size,
                "cold s": f"{cold.seconds:.1f}",
                "warm s": f"{warm.seconds:.1f}",
            }
            rows.append(
                row
                | {
                    "peak MB": f"{cold.peak_megabytes:.0f}",
                    "sampling s": sampling[1] if sampling else "",
                }
            )
            print(rows[-1], file=sys.stderr)
        print(hardware(), table(rows), table(long_runs(scratch)), sep="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
