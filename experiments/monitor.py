"""Checkpoints, a progress bar and TensorBoard scalars for one training stage."""

from pathlib import Path

from tensorboardX import SummaryWriter
from tqdm import tqdm

from preview_da.io.checkpoints import Checkpoints
from preview_da.training.fit import TrainState

LOG_EVERY = 20


class StageMonitor:
    def __init__(self, folder: Path, steps: int) -> None:
        self.folder, self.steps = folder, steps
        self.checkpoints = Checkpoints(folder / "checkpoints")
        self.losses: list[float] = []
        self.shown: dict[str, float] = {}

    def restore(self, initial: TrainState) -> TrainState:
        state = self.checkpoints.restore(initial)
        done = int(state.step)
        if done < self.steps:
            self.bar = tqdm(None, self.folder.name, self.steps, initial=done, mininterval=2)
            self.writer = SummaryWriter(str(self.folder / "tensorboard"), purge_step=done + 1)
        return state

    def save(self, state: TrainState) -> None:
        self.checkpoints.save(int(state.step), state)

    def report(self, step: int, scalars: dict[str, float]) -> None:
        self.losses.append(scalars["loss"])
        if step % LOG_EVERY == 0 or len(scalars) > 1 or step == self.steps:
            scalars = scalars | {"loss": sum(self.losses) / len(self.losses)}
            self.losses.clear()
            for name, value in scalars.items():
                self.writer.add_scalar(name, value, step)
            self.shown |= {name.removeprefix("validation_"): x for name, x in scalars.items()}
            self.bar.set_postfix(self.shown, refresh=False)
        self.bar.update()
        if step == self.steps:
            self.bar.close()
            self.writer.close()
