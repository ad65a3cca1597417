"""The map that a run draws: of the frame that departs most from those around it."""

from typing import Any

import numpy as np

from preview_da.assimilation.runner import Result
from preview_da.model.stages import Stages
from preview_da.model.starts import Start

SPIN_UP = 8  # Frames that are shown only if there are no others.


class Portrait:
    """Keeps one frame of the first sample, while the chunks pass."""

    def __init__(self, stages: Stages, start: Start) -> None:
        self.stages, self.start, self.score = stages, start, -np.inf

    def consider(self, chunk: Result, first_row: int, statuses: dict[str, np.ndarray]) -> None:
        """`statuses` mark the chunk's observed values, as `Audit.follow` gives them."""
        members, std = chunk.states[0], chunk.diagnostics.get("std")
        x, rows = members.mean(0), first_row + np.arange(members.shape[1])
        departures = abs(x - x.mean(0)) / np.asarray(self.stages.climate().deviation)
        observed = np.any([mask.reshape(len(x), -1).any(1) for mask in statuses.values()], 0)
        scores = departures.reshape(len(x), -1).max(1) * (observed & (rows >= SPIN_UP))
        row = len(x) - 1 - int(scores[::-1].argmax())
        if scores[row] > self.score:
            self.score, self.row, self.x = scores[row], int(rows[row]), x[row]
            self.spread = members[:, row].std(0, ddof=1) if len(members) > 1 else None
            self.spread = self.spread if std is None else std[0, 0, row]
            self.status = np.select([mask[row] for mask in statuses.values()], list(statuses), "")

    def figure(self) -> Any:
        """With the stations that reported at that frame."""
        from preview_da import maps

        stages, start, row = self.stages, self.start, self.row
        reports = start.between(stages, row, row + 1)
        stations = reports.entries(stages.system, start.origin, start.frame + row, 0, 0, 1)
        stations["status"] = self.status.ravel()[stations["slot"]]
        time = start.time(stages, row + 1)
        return maps.analysis(stages.system, time, self.x, spread=self.spread, stations=stations)
