"""PnP-DM and DPS on priors whose posterior has a closed form.

python -m benchmarks.posteriors
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from experiments.printing import table
from preview_da.assimilation.pnp_dm import Annealing, effective_size, pnp_dm, resample
from preview_da.assimilation.snapshots import dps, observed
from preview_da.basis import Basis
from preview_da.generative.guidance import Guidance
from preview_da.generative.prior import exact
from preview_da.observations.streams import on_grid
from preview_da.systems.base import Mixture

BASIS, NOISE = Basis((4,), (False,)), 1.0
ANNEALING = Annealing(iterations=48, calls=8, start=10.0, end=0.15)


class Problem(NamedTuple):
    """Two of four values are seen. The prior's modes lie `distance` deviations apart."""

    distance: float
    values: tuple[float, float] = (1.0, 0.5)

    @property
    def law(self) -> Mixture:
        power = np.array([[1.0, 1.5, 0.7, 0.3]])
        offset = np.full((4, 1), self.distance / 4) if self.distance else None
        return Mixture(power, offset, 0.3)

    def posterior(self, count: int = 10**6) -> np.ndarray:
        """Exact draws."""
        rng, seen = np.random.default_rng(0), np.eye(4)[:2]
        root = np.asarray(BASIS.field(jnp.diag(self.law.power[0] ** 0.5)))
        covariance = root @ root.T
        innovation = seen @ covariance @ seen.T + NOISE**2 * np.eye(2)
        gain = covariance @ seen.T @ np.linalg.inv(innovation)
        means = np.outer([1, -1], np.full(4, self.distance / 4))
        misfits = self.values - means @ seen.T
        odds = np.array([0.3, 0.7]) * np.exp(
            -np.sum(misfits @ np.linalg.inv(innovation) * misfits, 1) / 2
        )
        centres = (means + misfits @ gain.T)[rng.choice(2, count, p=odds / odds.sum())]
        spread = covariance - gain @ seen @ covariance
        return centres + rng.multivariate_normal(np.zeros(4), spread, count)

    def draws(self, method: str, count: int, gamma: float = 1.0) -> tuple[np.ndarray, float]:
        """The samples, and how many independent ones they are worth."""
        prior, key = exact(BASIS, self.law), jax.random.key(0)
        arrival = on_grid([np.eye(4)[:2]], np.reshape(self.values, (1, 2, 1)), NOISE)[0]
        keys, weighted = jax.random.split(key, count), method == "PnP-DM, weighted"
        if method == "DPS":
            sample = dps(prior, Guidance(ANNEALING.iterations * ANNEALING.calls, gamma))
            return np.asarray(jax.jit(jax.vmap(sample, (0, None)))(keys, arrival))[..., 0], count
        likelihood = observed(prior, arrival)
        chains = jax.jit(jax.vmap(lambda k: pnp_dm(k, prior, likelihood, ANNEALING, weighted)))(
            keys
        )
        return np.asarray(resample(key, chains))[..., 0], float(effective_size(chains.log_weight))

    def errors(self, x: np.ndarray) -> dict[str, float]:
        """Of the mean in posterior deviations, and relative ones of covariance and weight."""
        true = self.posterior()
        ours, theirs = np.cov(x.T), np.cov(true.T)
        return {
            "mean": np.linalg.norm(x.mean(0) - true.mean(0)) / np.trace(theirs) ** 0.5,
            "covariance": float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)),
            "weight": abs(np.mean(x.sum(1) > 0) / np.mean(true.sum(1) > 0) - 1),
        }


def main(count: int = 20_000) -> None:
    rows = []
    for distance in (0, 2, 4, 10):
        for method in ("PnP-DM", "PnP-DM, weighted", "DPS"):
            problem, gammas = Problem(distance), (0.3, 0.6, 1.0, 2.0) if method == "DPS" else (1.0,)
            runs = [problem.draws(method, count, gamma) for gamma in gammas]  # DPS gets its best Γ.
            x, size = runs[np.argmin([sum(problem.errors(x).values()) for x, _ in runs])]
            errors = {name: f"{e:.1%}" for name, e in problem.errors(x).items()}
            rows.append(
                {"distance": distance, "method": method, **errors, "effective": round(size)}
            )
    print(table(rows))


if __name__ == "__main__":
    main()
