"""A flow's draws against true states: the rows of a table, and the spectra behind them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from preview_da import metrics
from preview_da.errors import DivergenceError
from preview_da.model.drawing import Drawer
from preview_da.model.stages import Stages
from preview_da.model.twin import size_of
from preview_da.parallel import Repeated
from preview_da.settings.running import Drawing, Trial


def true_states(stages: Stages, split: str, count: int, trial: Trial, seed: int) -> np.ndarray:
    """Up to `count` states that no training has seen."""
    simulator, testing = stages.system.simulator, split == "test"
    if simulator and simulator.independent:
        key = jax.random.fold_in(jax.random.key(seed), 2**31 + testing)
        return Repeated(simulator.initial)(key, count)[0]
    data = stages.trajectories(split, **({"size": size_of(trial), "seed": seed} if testing else {}))
    return np.concatenate([np.asarray(x[:count]) for x in data])[:count]


def _statistics(stages: Stages, states: np.ndarray, bimodal: bool) -> dict[str, float]:
    """Of the first field."""
    u = states[..., 0].astype("float64")
    means = u.reshape(len(u), -1).mean(1)
    row = {"second_moment": np.mean(u**2), "fourth_moment": np.mean(u**4)}
    row["increment_flatness"] = metrics.flatness(u, stages.system.domain.periodic)
    if bimodal:
        positive = means[means > 0]
        row["positive_share"] = len(positive) / len(means)
        row["positive_centre"] = positive.mean() if len(positive) else 0.0
    return {name: float(value) for name, value in row.items()}


class FlowScores:
    """`rows` begins with the true states, and with others that show the sampling floor."""

    def __init__(self, stages: Stages, trial: Trial, seed: int) -> None:
        self.stages, self.drawer = stages, Drawer(stages, seed)
        self.truth = true_states(stages, "test", trial.count * trial.frames, trial, seed)
        means = self.truth[..., 0].reshape(len(self.truth), -1).mean(1)
        self.bimodal = means.min() < 0 < means.max() and means.std() > self.truth[..., 0].std() / 2
        self.rows: list[dict[str, Any]] = []
        self.spectra: dict[str, np.ndarray] = {}
        self.add("truth", self.truth)
        self.add(
            "other true states", true_states(stages, "validation", len(self.truth), trial, seed)
        )

    def add(self, name: str, states: np.ndarray, **more: Any) -> None:
        """A row for `states`, with `more` columns."""
        shape, basis = self.stages.system.domain.shape, self.stages.system.domain.basis
        spectrum = metrics.spectrum(states, basis)[: min(shape) // 2 + 1]
        self.spectra[name] = spectrum
        row = {"fields": name, "size": shape[0], "count": len(states), **more}
        row |= metrics.band_errors(spectrum, self.spectra["truth"])
        self.rows.append(row | _statistics(self.stages, states, self.bimodal))

    def run(self, choices: Sequence[Drawing]) -> np.ndarray | None:
        """Adds each noise as it is, and then each choice. Returns the last one's draws."""
        count, states = len(self.truth), None
        if self.stages.system.law:  # An exact drift loses nothing.
            choices = [replace(choice, calibrated=False) for choice in choices]
        choices = list(dict.fromkeys(choices))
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
