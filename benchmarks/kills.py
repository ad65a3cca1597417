"""`kill -9` at random moments, each followed by the same command, against an unbroken run.

python -m benchmarks.kills [KILLS]
"""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

from .processes import MAIN, run, start

TINY = [
    "--config=kuramoto_sivashinsky:smoke",
    "--config.system.size=32",
    "--config.system.length=22",
    "--config.data.train.count=200",
    "--config.controller.schedule.steps=600",
    "--config.checkpoint_every=50",
]


def contents(folder: Path) -> dict[str, str]:
    """A hash of the arrays in every file that looks whole. A partial one fails to load."""
    found = {}
    for path in (*folder.rglob("*.nc"), *folder.rglob("*.npz")):
        if path.suffix == ".nc":
            arrays = [x.values for x in xr.load_dataset(path).values()]
        else:
            arrays = [x for name, x in np.load(path).items() if name != "record.json"]
        joined = b"".join(x.tobytes() for x in arrays)
        found[str(path.relative_to(folder))] = hashlib.sha256(joined).hexdigest()
    return found


def main(kills: str = "20") -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        whole, cut, seen = (Path(name, part) for part in ("whole", "cut", "seen.nc"))
        shares = {"simulate": 0.25, "train": 0.5, "assimilate": 0.25}
        for mode, share in shares.items():

            def command(folder: Path, mode: str = mode) -> list[str]:
                files = [f"--observations={seen}", f"--output={folder}/out.nc"]
                files = [*files, f"--restart={folder}/restart.nc"] * (mode == "assimilate")
                return [*MAIN, *TINY, f"--mode={mode}", f"--workdir={folder}", *files]

            if mode == "assimilate":
                truth = xr.load_dataset(min(whole.glob("data/*/train-*.nc")))
                truth.assign(u=truth.u.assign_attrs(noise_std=0.0)).to_netcdf(seen)
            run(*command(whole))
            seconds, wanted, landed = run(*command(whole)).seconds, round(share * int(kills)), 0
            expected = contents(whole)
            while landed < wanted:
                process = start(*command(cut))
                try:
                    process.communicate(timeout=rng.uniform(0.5, 1.5) * seconds)
                    seconds *= 0.8  # It finished, so the next kill must come sooner.
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.communicate()
                    landed += 1
                assert contents(cut).items() <= expected.items(), "a file differs"
            run(*command(cut))
            assert contents(cut) == expected and not list(cut.rglob("*.partial"))
            print(f"{mode}: {landed} kills, and all {len(expected)} files are bitwise the same")


if __name__ == "__main__":
    main(*sys.argv[1:])
