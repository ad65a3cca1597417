"""Running the command line as users do, in processes of its own."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
MAIN = "-m", "experiments.main"


class Finished(NamedTuple):
    status: int
    printed: str
    seconds: float
    peak_megabytes: float


def start(*arguments: Any, core: int | None = None, **environment: str) -> subprocess.Popen:
    """Python with `arguments`, optionally pinned to a `core`."""
    return subprocess.Popen(
        [
            *(["taskset", "-c", str(core)] * (core is not None)),
            sys.executable,
            *map(str, arguments),
        ],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(*arguments: Any, check: bool = True, **options: Any) -> Finished:
    clock, process, peak = time.perf_counter(), start(*arguments, **options), 0.0
    while True:
        # The system's own count of a child's peak starts from its parent's.
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
            peak = float(status.split("VmHWM:")[1].split()[0]) / 1024
        with suppress(subprocess.TimeoutExpired):
            printed = process.communicate(timeout=0.2)[0]
            break
    if check and process.returncode:
        raise RuntimeError(printed)
    return Finished(process.returncode, printed, time.perf_counter() - clock, peak)


def loopback_cluster(count: int) -> list[list[str]]:
    """The flags of each of `count` processes on this machine."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        [f"--coordinator={address}", f"--processes={count}", f"--process={i}"] for i in range(count)
    ]
