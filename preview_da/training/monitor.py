"""Checkpoints, a progress bar and TensorBoard scalars for one training stage."""

import os
from pathlib import Path
from typing import Any

import jax
from tensorboardX import SummaryWriter
from tqdm import tqdm

from preview_da.errors import Termination
from preview_da.io.checkpoints import Checkpoints
from preview_da.parallel import is_primary, on_any_host
from preview_da.training.fit import TrainState

LOG_EVERY = 20  # Steps behind each logged loss.
AGREE_EVERY = 20  # Steps between the times at which the hosts of a cluster agree whether to stop.


class StageMonitor:
    """A `Monitor` that keeps its files in `folder`, and draws a bar if it is to show `progress`."""

    def __init__(self, folder: Path, steps: int, progress: bool) -> None:
        self.folder, self.steps, self.progress = folder, steps, progress
        self.checkpoints = Checkpoints(folder / "checkpoints")
        self.losses: list[float] = []
        self.shown: dict[str, float] = {}

    def restore(self, initial: TrainState) -> TrainState:
        """The newest checkpoint, or `initial`."""
        state = self.checkpoints.restore(initial)
        done = int(state.step)
        self.active = done < self.steps and is_primary()
        if self.active:
            style: dict[str, Any] = {"mininterval": float(os.environ.get("TQDM_MININTERVAL", 2))}
            style |= {"initial": done, "disable": not self.progress}
            self.bar = tqdm(None, self.folder.name, self.steps, **style)
            self.writer = SummaryWriter(str(self.folder / "tensorboard"), purge_step=done + 1)
        return state

    def save(self, state: TrainState) -> None:
        """As the newest checkpoint."""
        self.checkpoints.save(int(state.step), state)

    def report(self, step: int, scalars: dict[str, float]) -> bool:
        """Asks to stop after SIGTERM. The hosts of a cluster agree on that every few steps."""
        Termination.deferred, last = step < self.steps, step == self.steps
        if jax.process_count() == 1:
            stop = Termination.requested
        else:
            stop = (last or step % AGREE_EVERY == 0) and on_any_host(Termination.requested)
        if self.active:
            self._show(step, scalars, last or stop)
        return stop

    def _show(self, step: int, scalars: dict[str, float], last: bool) -> None:
        self.losses.append(scalars["loss"])
        if step % LOG_EVERY == 0 or len(scalars) > 1 or last:
            scalars = scalars | {"loss": sum(self.losses) / len(self.losses)}
            self.losses.clear()
            for name, value in scalars.items():
                self.writer.add_scalar(name, value, step)
            self.shown |= {name.removeprefix("validation_"): x for name, x in scalars.items()}
            self.bar.set_postfix(self.shown, refresh=False)
        self.bar.update()
        if last:
            self.bar.close()
            self.writer.close()
