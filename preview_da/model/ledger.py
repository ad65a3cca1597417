"""The table of reports: a row for each, with what the run made of it."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from preview_da.assimilation.runner import OF_REPORTS
from preview_da.io.files import atomic
from preview_da.model.audit import Findings
from preview_da.model.stages import Stages
from preview_da.model.starts import Start
from preview_da.observations.streams import Observations

log = logging.getLogger("preview_da")
FORMULA = r"^(?=[=+\-@\t\r])"  # Text that a spreadsheet would run.


class Ledger:
    """Writes CSV to `file`, a few frames at a time."""

    def __init__(self, file: IO[str], stages: Stages, start: Start) -> None:
        self.file, self.stages, self.start = file, stages, start
        domain = stages.system.domain
        places = "station", "time", *domain.dims, *["level"] * bool(domain.levels)
        results = "value", "error", *OF_REPORTS, "forecast", "analysis", "status"
        self.columns = ["sample"] * (start.reports.samples > 1) + [*places, "variable", *results]
        pd.DataFrame(columns=self.columns).to_csv(file, index=False)
        self._write(start.reports.left_out)
        self.findings: dict[str, np.ndarray] = {}
        self.first_finding = 0

    def note(self, findings: dict[str, np.ndarray], first_row: int) -> None:
        """A chunk's `findings[name][sample, step]`. Those before `first_row` are done with."""
        done, self.first_finding = first_row - self.first_finding, first_row
        self.findings = {
            name: np.concatenate([self.findings.get(name, new[:, :0])[:, done:], new], 1)
            for name, new in findings.items()
        }

    def _write(self, rows: pd.DataFrame) -> None:
        rows = rows.reindex(columns=self.columns)
        for name in ("station", "variable"):
            rows[name] = rows[name].astype("string").str.replace(FORMULA, "'", regex=True)
        rows.to_csv(self.file, header=False, index=False)

    def add(
        self,
        sample: int,
        first_row: int,
        rows: Observations,
        statuses: dict[str, np.ndarray],
        found: Findings,
    ) -> None:
        """The reports in `rows`, of which the first is `first_row + 1` frames after the start."""
        start, after = self.start, self.start.frame + first_row
        reports = start.between(self.stages, first_row, first_row + rows.frames)
        table = reports.entries(self.stages.system, start.origin, after, sample, 0, rows.frames)
        status = np.select(list(statuses.values()), list(statuses), "")
        columns = {"error": rows.noise_std, "forecast": found.forecast, "analysis": found.analysis}
        columns |= {name: x[sample, : rows.frames] for name, x in self.findings.items()}
        for name, values in (columns | {"status": status}).items():
            table[name] = values.reshape(rows.frames, -1)[table["row"], table["slot"]]
        self._write(table)


@contextmanager
def open_ledger(path: Path | None, stages: Stages, start: Start) -> Iterator[Ledger | None]:
    """The file appears only when the block succeeds. Without a path there is no ledger."""
    if path is None:
        yield None
        return
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield Ledger(file, stages, start)


def summarise(counts: Counter[tuple[str, str]], left_out: pd.DataFrame) -> int:
    """Logs `counts[status, field]` and the reports `left_out`, and returns how many those are."""
    if len(left_out):
        counts = counts + Counter(
            left_out.groupby(["status", "variable"], dropna=False).size().to_dict()
        )
    for status in dict.fromkeys(status for status, _ in counts):
        each = {field: n for (cause, field), n in counts.items() if cause == status}
        fields = ", ".join(f"{field} {n:,}" for field, n in each.items())
        log.info("reports %s: %s (%s)", status, f"{sum(each.values()):,}", fields)
    return len(left_out)
