"""A flow's draws against true states: the rows of a table, and the spectra behind them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from preview_da import metrics
from preview_da.errors import DivergenceError
from preview_da.parallel import Repeated

from ..job import Job
from ..outputs import table
from .drawing import Choice, Drawer


def true_states(job: Job, split: str, count: int) -> np.ndarray:
    """Up to `count` states that no training has seen."""
    system = job.system
    if system.simulator and system.simulator.independent:
        key = jax.random.fold_in(jax.random.key(job.config.seed), 2**31 + (split == "test"))
        return Repeated(system.simulator.initial)(key, count)[0]
    return np.concatenate([np.asarray(x[:count]) for x in job.trajectories(split)])[:count]


def _statistics(job: Job, states: np.ndarray, bimodal: bool) -> dict[str, float]:
    """Of the first field."""
    u = states[..., 0].astype("float64")
    means = u.reshape(len(u), -1).mean(1)
    row = {"second_moment": np.mean(u**2), "fourth_moment": np.mean(u**4)}
    row["increment_flatness"] = metrics.flatness(u, job.system.domain.periodic)
    if bimodal:
        positive = means[means > 0]
        row["positive_share"] = len(positive) / len(means)
        row["positive_centre"] = positive.mean() if len(positive) else 0.0
    return {name: float(value) for name, value in row.items()}


class Comparison:
    """`rows` begins with the true states, and with others that show the sampling floor."""

    def __init__(self, job: Job) -> None:
        self.job, self.drawer = job, Drawer(job)
        self.truth = true_states(job, "test", job.config.test.count * job.config.test.frames)
        means = self.truth[..., 0].reshape(len(self.truth), -1).mean(1)
        self.bimodal = means.min() < 0 < means.max() and means.std() > self.truth[..., 0].std() / 2
        self.rows: list[dict[str, Any]] = []
        self.spectra: dict[str, np.ndarray] = {}
        self.add("truth", self.truth)
        self.add("other true states", true_states(job, "validation", len(self.truth)))

    def add(self, name: str, states: np.ndarray, **more: Any) -> None:
        shape = self.job.system.domain.shape
        spectrum = metrics.spectrum(states, len(shape))[: min(shape) // 2 + 1]
        self.spectra[name] = spectrum
        row = {"fields": name, "size": shape[0], "count": len(states), **more}
        row |= metrics.band_errors(spectrum, self.spectra["truth"])
        self.rows.append(row | _statistics(self.job, states, self.bimodal))

    def run(self, choices: Sequence[Choice]) -> np.ndarray | None:
        """Adds each noise as it is, and then each choice. Returns the last one's draws."""
        count, states = len(self.truth), None
        for noise in dict.fromkeys(choice.noise for choice in choices):
            self.add(f"{noise} noise, untransported", self.drawer.untransported(noise, count))
            for choice in (choice for choice in choices if choice.noise == noise):
                try:
                    states = self.drawer(choice, count)
                    self.add(str(choice), states, seconds=self.drawer.seconds)
                except DivergenceError:
                    if len(choices) == 1:
                        raise
                    self.rows.append({"fields": f"{choice}: diverged"})
        return states


def formatted(rows: list[dict[str, Any]]) -> str:
    return table(
        [{name: f"{x:.3g}" if isinstance(x, float) else x for name, x in r.items()} for r in rows]
    )


LEGEND = (
    "low, middle, high and all are mean relative spectrum errors for k < N/16, up to 3N/16, up to "
    "N/2, and for every k. The row of other true states is the sampling floor."
)
