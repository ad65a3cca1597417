"""Our LETKF beside DAPPER's, on the same Lorenz-96 truth and observations. Needs `dapper`.

python -m benchmarks.dapper_letkf
"""

import time

import dapper.da_methods
import dapper.tools.progressbar
import jax
import numpy as np
from dapper.mods.Lorenz96.sakov2008 import HMM

from benchmarks.published import BURN_IN, CASES
from preview_da.assimilation.base import assimilate
from preview_da.observations.streams import on_grid

FRAMES = 5000


def main() -> None:
    dapper.tools.progressbar.disable_progbar = True
    dapper.set_seed(1)
    HMM.tseq.Ko = FRAMES - 1
    truth, values = HMM.simulate()

    def report(name: str, mean: np.ndarray, seconds: float) -> None:
        error = np.sqrt(np.mean((mean - truth[1:]) ** 2, 1))[BURN_IN:].mean()
        print(f"{name}: RMSE {error:.3f}, {seconds:.2f} s for {FRAMES} cycles")

    theirs = dapper.da_methods.LETKF(N=7, rot=True, infl=1.04, loc_rad=4)
    start = time.perf_counter()
    theirs.assimilate(HMM, truth, values, liveplots=False)
    report("DAPPER", theirs.stats.mu.a, time.perf_counter() - start)

    case = CASES["Lorenz-96, LETKF"]
    method, x0 = case.method(case.simulator, truth), np.array(HMM.X0.mu, "float32")[:, None]
    seen = on_grid([np.eye(len(x0))], np.stack(list(values))[..., None], 1.0)
    ours = jax.jit(lambda x0, seen: assimilate(jax.random.key(1), method, x0, seen).x.mean(1))
    for name in ("preview_da, with compilation", "preview_da"):
        start = time.perf_counter()
        mean = np.asarray(ours(x0, seen))
        report(name, mean[..., 0], time.perf_counter() - start)


if __name__ == "__main__":
    main()
