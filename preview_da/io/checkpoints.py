"""Orbax checkpoints of a training run."""

import logging
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from preview_da.errors import StorageError

FORMAT_VERSION = 1
log = logging.getLogger("preview_da")


class Checkpoints:
    """Keeps the two newest states of one run. A state is any pytree of arrays.

    Orbax and TensorStore raise many kinds of exception, even bare ones, hence the wide catches.
    """

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(
            folder.resolve(), options=options, metadata={"format_version": FORMAT_VERSION}
        )

    def save(self, step: int, state: Any) -> None:
        """Writes the arrays of `state` as that step's checkpoint."""
        leaves = [leaf for leaf in jax.tree.leaves(state) if leaf.size]  # Orbax refuses empty ones.
        try:
            self._manager.save(step, args=ocp.args.StandardSave(leaves))
        except Exception as error:
            raise StorageError(
                f"could not write a checkpoint in {self._manager.directory}: is the disk full? "
                f"Earlier ones are intact. ({str(error)[:200]})"
            ) from error

    def restore(self, initial: Any) -> Any:
        """The newest readable state, placed on devices as `initial` is. `initial` if there is none.

        A damaged checkpoint is dropped once an older one has loaded in its place.
        """
        target = [leaf for leaf in jax.tree.leaves(initial) if leaf.size]
        steps, folder = sorted(self._manager.all_steps(), reverse=True), self._manager.directory
        for tried, step in enumerate(steps):
            try:
                leaves = self._manager.restore(step, args=ocp.args.StandardRestore(target))
            except Exception as error:
                if step == steps[-1]:
                    raise StorageError(
                        f"the checkpoint {folder / str(step)} is unreadable, and there is none "
                        f"before it: delete {folder} to train this stage afresh"
                    ) from error
                continue
            for damaged in steps[:tried]:
                log.warning("%s is unreadable: resuming from step %d", folder / str(damaged), step)
                self._manager.delete(damaged)
            leaves = iter(leaves)
            return jax.tree.map(
                lambda leaf, rest=leaves: next(rest) if leaf.size else leaf, initial
            )
        return initial
