"""What the modes write: states, tables and figures."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from preview_da.assimilation.runner import Result
from preview_da.errors import InputError
from preview_da.io.files import atomic
from preview_da.io.states import labelled_like, to_dataset, write_dataset

from .job import Job

REPORT_VERSION = 1


def check_output(output: Path | None, *inputs: Path | None) -> Path:
    if output is None:
        raise InputError("--output=FILE is missing")
    if output.is_dir():
        raise InputError(f"--output={output} is a folder: name a file")
    if any(path and path.exists() and output.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"--output={output} would overwrite an input")
    return output


def write_states(
    job: Job,
    path: Path,
    first: np.ndarray,
    result: Result,
    times: np.ndarray | None = None,
    sources: tuple[xr.Dataset, ...] = (),
) -> None:
    """The first frame and the result, labelled as `sources` are, with the later taking priority."""
    samples, members, _, *shape = result.states.shape
    start = np.broadcast_to(first[:, None, None], (samples, members, 1, *shape))
    states = np.concatenate([start, result.states], 2)
    data = to_dataset(states, job.system.domain, ("sample", "member"), times)
    data = data.transpose("member", ...) if members > 1 else data.squeeze("member")
    if sources and not any("sample" in source.dims for source in sources):
        data = data.squeeze("sample")
    data = labelled_like(data, *sources)
    write_dataset(path, data, **job.provenance(), sampling_seconds=result.sampling_seconds)


def save_figure(path: Path, figure: Any) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, format="png", dpi=100)


def score_text(score: dict[str, Any]) -> str:
    error = score["standard_error"]
    return f"{score['value']:.3g}" + (f" ± {error:.1g}" if error else "")


def table(rows: list[dict[str, Any]]) -> str:
    """Markdown whose columns also line up as plain text."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, line, widths)) for line in cells)
    return "\n".join(f"| {line} |" for line in lines)
