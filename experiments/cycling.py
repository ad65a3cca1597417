"""The restart file's part in `assimilate`: what it must match, and what it keeps."""

import hashlib
import json
from pathlib import Path

import numpy as np

from preview_da.assimilation.operational import State
from preview_da.errors import InputError
from preview_da.io.observations import Reports
from preview_da.io.restart import Restart

from .job import Job
from .methods import Method
from .start import Start


def _identity(job: Job, method: Method) -> str:
    """What must stay the same for split runs to equal one."""
    hashes = {kind: used["hash"] for kind, used in job.used.items()}
    settings = {name: job.config[name] for name in ("seed", "members", "withhold")}
    return json.dumps(hashes | settings | {"lookahead": method.lookahead}, sort_keys=True)


def cycle_name(reports: Reports, output: Path) -> str:
    """The same for a cycle that is run again, as after a job was killed at its very end."""
    hashed = hashlib.sha256(str(output.resolve()).encode())
    for name in ("time", *sorted(map(str, reports.data))):
        hashed.update(reports.data[name].values.tobytes())
    return hashed.hexdigest()[:16]


def state_of(job: Job, method: Method, restart: Restart) -> State:
    if restart.identity != _identity(job, method):
        raise InputError(
            f"the restart file was written with {restart.identity}, not {_identity(job, method)}"
        )
    frame = np.full_like(restart.position, restart.frame)
    return State(restart.x, restart.position, frame, restart.seed)


def following(
    job: Job,
    method: Method,
    begun: Start,
    final: int,
    x: np.ndarray,
    diagnostics: dict[str, np.ndarray],
    streak: np.ndarray,
    cycle: str,
) -> Restart:
    """The restart at the state `x`, which is `final` frames after the run's first."""
    position, seed = diagnostics["position"], diagnostics["seed"][..., 0]
    earlier = begun.restart.position if begun.restart else np.zeros_like(seed)
    frame = begun.frame + final
    pending = begun.reports.where(begun.reports.frames(begun.origin, job.system.domain) > frame)
    position = position[..., final - 1] if final else earlier
    where = frame, begun.origin, _identity(job, method)
    return Restart(x, position, seed, streak, *where, pending.data.compute(), cycle)
