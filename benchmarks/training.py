"""Controller training: two pinned processes against one, its arithmetic rate, and its memory.

python -m benchmarks.training WORKDIR
"""

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.printing import table
from preview_da import flops
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.controller import Controller
from preview_da.io.models import shipped
from preview_da.training.controller import Objective, window_loss
from preview_da.training.episodes import Curriculum, episodes, observers

from .processes import MAIN, loopback_cluster, start

STEPS = range(10, 100)  # These are timed, after compilation.


def _median_step(process: subprocess.Popen) -> float:
    """From the progress bar of `--mode=train`."""
    clocks: dict[int, float] = {}
    for line in process.stdout or ():
        if step := re.search(r"controller:.* (\d+)/", line):
            clocks[int(step[1])] = time.perf_counter()
        if STEPS[-1] in clocks:
            break
    return float(np.median(np.diff([clocks[step] for step in STEPS])))


def seconds_a_step(workdir: Path, ranks: list[list[str]], joined: bool = True) -> float:
    """Each process has a core of its own. If they are not `joined`, it is the slowest's time."""
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        job = [*MAIN, "--config=downsample_x4", "--mode=train", "--config.train=controller"]
        job += ["--config.controller.curriculum.tasks=downsample_x4"]
        folders = [Path(name, str(0 if joined else i)) for i in range(len(ranks))]
        for folder in set(folders):
            folder.mkdir()
            (folder / "data").symlink_to((workdir / "data").resolve())
        processes = [
            start(*job, *flags, f"--workdir={folders[i]}", core=i, TQDM_MININTERVAL="0")
            for i, flags in enumerate(ranks)
        ]
        seconds = max(pool.map(_median_step, processes[: 1 if joined else None]))
        for process in processes:
            process.terminate()
        endings = [(process.communicate()[0], process.returncode) for process in processes]
        assert all(status == 143 for _, status in endings), endings
    return seconds


def gradient(window: int) -> tuple[Any, tuple]:
    """Of one example's loss, and its arguments."""
    forecaster, controller = shipped("kolmogorov")
    curriculum, data = (
        Curriculum(("downsample_x4",), window),
        np.zeros((1, 40, 64, 64, 2), "float32"),
    )
    batch = episodes(
        data,
        curriculum,
        observers(curriculum, forecaster.system, np.ones(2)),
        15,
        1,
        forecaster.system,
    )(0)

    def method(params: Any, model: Any, _: Any) -> Any:
        return preview_control(
            model.sampler(), Controller(params, controller.design).policy(model, training=True)
        )

    loss = partial(window_loss, method=method, objective=Objective())
    example = jax.tree.map(lambda leaf: leaf[0], batch)
    arguments = controller.params, forecaster, jax.random.key(0), example, data[0, 0]
    return jax.grad(loss, has_aux=True), arguments


def scaling(workdir: Path, batch: int) -> dict[str, float]:
    """Two unconnected processes with half the batch each show what the machine allows."""
    whole, half = ([f"--config.controller.schedule.batch={n}"] for n in (batch, batch // 2))
    one = seconds_a_step(workdir, [whole])
    two = seconds_a_step(workdir, [whole + flags for flags in loopback_cluster(2)])
    apart = seconds_a_step(workdir, [half] * 2, joined=False)
    speeds = {"speed-up": one / two, "unconnected": one / apart}
    return {"batch": batch, "one core s": one, "two cores s": two} | speeds


def main(workdir: str) -> None:
    runs = [scaling(Path(workdir), batch) for batch in (2, 8)]
    f, arguments = gradient(4)
    work, peak = flops.count(jax.make_jaxpr(f)(*arguments).jaxpr), flops.matmul_rate()
    for run in runs:
        run["GFLOP/s"] = run["batch"] * work / run["two cores s"] / 1e9
        run["share of the matmul rate"] = run["GFLOP/s"] * 1e9 / peak
    print(table([{name: f"{x:.3g}" for name, x in run.items()} for run in runs]), end="\n\n")
    rows = []
    for window in (4, 8, 16, 32):
        f, arguments = gradient(window)
        memory: Any = jax.jit(f).lower(*arguments).compile().memory_analysis()
        rows.append({"frames": window, "working MB": f"{memory.temp_size_in_bytes / 1e6:.1f}"})
    print(table(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
