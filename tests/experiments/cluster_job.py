"""Simulates, trains, draws and assimilates in FOLDER: python -m … FOLDER [CLUSTER FLAGS]"""

import sys
from pathlib import Path

import numpy as np

from experiments.main import main
from preview_da.parallel import is_primary
from tests.training.test_fit import Saver, regress

folder, flags = Path(sys.argv[1]), sys.argv[2:]
flow = ["--config=allen_cahn:smoke", "--config.system.size=8", "--config.flow.schedule.batch=3"]
sys.argv[1:] = [*flow, "--config.test.frames=15", f"--workdir={folder}", "--mode=train", *flags]
assert main() == 0
files = [f"--{name}={folder.parent / name}.nc" for name in ("observations", "initial_state")]
run = ["--config=kuramoto_sivashinsky", "--mode=assimilate", f"--output={folder}/analysis.nc"]
assert main(["main", *run, *files]) == 0
# It carries a state between steps, and resumes from a checkpoint that one device wrote.
saver = Saver(folder / "regression")
matrix = regress(saver)["matrix"]
if is_primary():
    np.savez(folder / "regression.npz", matrix=matrix, losses=saver.losses)
