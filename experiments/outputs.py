"""What the modes write: states, tables and figures."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from preview_da.assimilation.runner import Result
from preview_da.errors import InputError
from preview_da.io.files import atomic
from preview_da.io.writing import state_file
from preview_da.parallel import workers

from .job import Job

REPORT_VERSION = 1


def check_output(output: Path | None, *inputs: Path | None) -> Path:
    if output is None:
        raise InputError("--output=FILE is missing")
    if output.is_dir():
        raise InputError(f"--output={output} is a folder: name a file")
    if any(path and path.resolve() == output.resolve() for path in inputs):
        raise InputError(f"--output={output} would overwrite an input")
    return output


def open_output(
    job: Job, path: Path, times: np.ndarray, samples: int, sources: Sequence[xr.Dataset] = ()
) -> AbstractContextManager:
    """`state_file`, with a member axis for several and a sample axis unless the inputs lack one."""
    sizes = {"member": job.config.members} if job.config.members > 1 else {}
    if samples > 1 or not sources or any("sample" in source.dims for source in sources):
        sizes["sample"] = samples
    return state_file(path, job.system, times, sizes, sources)


def for_each_member(job: Job, first: np.ndarray) -> np.ndarray:
    return np.repeat(first[:, None], job.config.members, 1)


def write_run(
    job: Job,
    path: Path,
    first: np.ndarray,
    chunks: Iterator[Result],
    times: np.ndarray,
    sources: Sequence[xr.Dataset] = (),
) -> None:
    """The first frame, then each chunk as it is made."""
    with open_output(job, path, times, len(first), sources) as (append, rest):
        append(for_each_member(job, first)[:, :, None])
        rest.attrs |= job.provenance() | {"sampling_seconds": 0.0}
        for chunk in chunks:
            append(chunk.states)
            rest.attrs["sampling_seconds"] += chunk.sampling_seconds


def report_header(job: Job) -> dict[str, Any]:
    """What every JSON report begins with."""
    header = {"format_version": REPORT_VERSION, **job.provenance()}
    return header | {"config": job.config.to_dict(), "weights": job.used}


def hardware() -> str:
    kind = jax.local_devices()[0].device_kind
    return f"{len(workers())} × {kind} ({platform.machine()}), jax {jax.__version__}"


def save_figure(path: Path, figure: Any) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, format="png", dpi=100)


def score_text(score: dict[str, Any]) -> str:
    error = score["standard_error"]
    return f"{score['value']:.3g}" + (f" ± {float(f'{error:.1g}'):g}" if error else "")


def table(rows: list[dict[str, Any]]) -> str:
    """Markdown whose columns also line up as plain text."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, line, widths)) for line in cells)
    return "\n".join(f"| {line} |" for line in lines)
