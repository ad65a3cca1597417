"""One cycle of a run that a restart file carries on: where it begins, and what it leaves."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from preview_da.assimilation.base import Assimilator
from preview_da.assimilation.tracking import Streaks
from preview_da.errors import InputError
from preview_da.io.observations import Reports
from preview_da.io.restart import Restart, read_restart, write_restart
from preview_da.io.weights import fingerprint
from preview_da.model import scope
from preview_da.model.methods import Method, kind_of
from preview_da.model.stages import PACKAGE, Stages
from preview_da.model.starts import Start
from preview_da.settings.running import Run

# The hashes of the controllers without memory that version 0.1 shipped, and this one replaces.
EARLIER = ("d51ab67edcf34b8e", "be3a2cdc7fbba01b", "324ce6288333a990")


def _leaves(tree: Any) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]


class Cycle:
    """`previous` is the restart that this cycle begins from, or None if it is the first.

    A cycle that repeats the last one, perhaps with corrected reports, begins where that did.
    """

    def __init__(
        self, path: Path, stages: Stages, run: Run, reports: Reports, output: Path | None
    ) -> None:
        self.path, self.stages, self.run = path, stages, run
        self.signature = {
            "first": float(reports.times.min()),
            "last": float(reports.times.max()),
            "count": len(reports.times),
            "output": output and str(output.resolve()),
            "content": fingerprint([reports.fingerprint, run.to_dict()]),
        }
        self.previous = latest = read_restart(path) if path.exists() else None
        self.done = False
        if latest:
            self._check_identity(latest)
            self.done = bool(output and output.exists()) and self._is_finished(latest)
            self.previous = latest.before if self._repeats(latest) else latest

    @property
    def identity(self) -> dict[str, Any]:
        """What must stay the same for split runs to equal one."""
        kinds, run = ("climate", *kind_of(self.stages, self.run).weights), self.run
        shared = {"method": run.method, "seed": run.seed, "members": run.members}
        shared |= {"withhold": run.withhold, "lookahead": scope.lookahead(self.stages, run)}
        kinds = tuple(
            "empirical" if x == "forecaster" and self.stages.is_empirical else x for x in kinds
        )
        return shared | {kind: self.stages.used[kind]["hash"] for kind in kinds}

    def _is_superseded(self, restart: Restart) -> bool:
        """Whether its controller had no memory, and a shipped one that has has taken its place."""
        used = self.stages.used.get("controller", {}) if self.run.method == "control" else {}
        replaced = (
            used.get("source") == PACKAGE.name and restart.identity.get("controller") in EARLIER
        )
        return replaced and self.stages.settings.controller.design.remembers

    @property
    def inherits(self) -> bool:
        """Whether this cycle takes only the estimate from `previous`, and no other state."""
        return self.previous is not None and self._is_superseded(self.previous)

    def _check_identity(self, restart: Restart) -> None:
        stored = (
            restart.identity
            | restart.chosen.get("options", {})
            | {"lead": restart.chosen.get("lead")}
        )
        ours = (
            self.identity
            | self.run.options
            | ({} if self.run.lead is None else {"lead": self.run.lead})
        )
        if self._is_superseded(restart):
            del ours["controller"]
        for name, value in ours.items():
            if stored.get(name, value) != value:
                raise InputError(
                    f"the restart file was written with {name} {stored[name]}, not {value}"
                )

    def _reaches_back(self, restart: Restart) -> bool:
        """Whether some of the reports are for frames that `restart` has made final."""
        interval = self.stages.system.domain.interval
        return self.signature["first"] < restart.origin + interval * (restart.frame + 0.5)  # type: ignore[operator]

    def _is_finished(self, restart: Restart) -> bool:
        """Whether this very cycle wrote `restart`, as when a job is killed at its end."""
        if restart.cycle is not None:
            return restart.cycle == self.signature
        newest = restart.pending["time"].values.max(initial=-np.inf)
        return self._reaches_back(restart) and self.signature["last"] == newest

    def _repeats(self, restart: Restart) -> bool:
        """Late reports alone may also end where the last cycle did, but they add to it."""
        ours, theirs = self.signature, restart.cycle
        if theirs is None or ours["last"] != theirs["last"]:
            return False
        same = {name for name in ours if ours[name] == theirs[name]}
        to_same_file = "output" in same and ours["output"] is not None
        if "first" in same:
            return to_same_file or "count" in same
        return to_same_file and self._reaches_back(restart)

    @property
    def absorbed(self) -> int:
        """For how many frames after `previous` the method has already taken its reports in."""
        return self.previous.chosen.get("absorbed", 0) if self.previous else 0

    def continued(self, run: Run) -> Run:
        """With the lead and the options that the first cycle chose."""
        chosen = self.previous.chosen if self.previous else {}
        return replace(
            run, **{name: chosen[name] for name in ("lead", "options") if name in chosen}
        )

    def delay(self, method: Method) -> int:
        """How many of the last frames stay provisional."""
        outline = method.runner.outline(method.inputs)
        if not isinstance(outline, Assimilator):
            raise InputError(f"{self.run.method} takes whole trajectories, so it cannot cycle")
        return outline.lookahead + outline.lag

    def state(self, method: Method) -> Any:
        """The method's own at `previous`, or None in the first cycle."""
        if not self.previous or self.inherits:
            return None
        like, structure = jax.tree.flatten(
            method.runner.state_like(method.inputs, method.brief.first[0])
        )
        stored = self.previous.state
        if [x.shape[1:] for x in like] != [x.shape[2:] for x in stored]:
            raise InputError(f"{self.path} holds the state of another method")
        return jax.tree.unflatten(
            structure, [x.astype(y.dtype) for x, y in zip(stored, like, strict=True)]
        )

    def write(
        self,
        method: Method,
        start: Start,
        final: int,
        x: np.ndarray,
        std: np.ndarray | None,
        state: Any,
        streaks: Streaks,
    ) -> None:
        """The restart at `x`, which is `final` frames after the start."""
        brief, frame = method.brief, start.frame + final
        absorbed = method.lead if kind_of(self.stages, self.run).absorbs and frame > 0 else 0
        chosen = {"lead": brief.lead, "options": brief.options, "absorbed": absorbed}
        pending = start.between(self.stages, final, start.last(self.stages)).pending()
        counts = streaks.arrivals[:, final], streaks.frames[:, final]
        where, leaves = (frame, start.origin), (_leaves(state), _leaves(method.fitted))
        following = Restart(
            x, *where, *leaves, counts, pending, self.identity, chosen, self.signature
        )
        write_restart(self.path, replace(following, std=std, before=self.previous))
