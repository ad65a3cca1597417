"""Orbax checkpoints of a training run."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from preview_da.errors import InputError

FORMAT_VERSION = 1


class Checkpoints:
    """Keeps the two newest states of one run. A state is any pytree of arrays."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(
            folder.resolve(), options=options, metadata={"format_version": FORMAT_VERSION}
        )

    def save(self, step: int, state: Any) -> None:
        leaves = [leaf for leaf in jax.tree.leaves(state) if leaf.size]  # Orbax refuses empty ones.
        self._manager.save(step, args=ocp.args.StandardSave(leaves))

    def restore(self, initial: Any) -> Any:
        """The newest state, placed on devices as `initial` is. `initial` if there is none."""
        step = self._manager.latest_step()
        if step is None:
            return initial
        target = [leaf for leaf in jax.tree.leaves(initial) if leaf.size]
        try:
            leaves = iter(self._manager.restore(step, args=ocp.args.StandardRestore(target)))
        except Exception as error:  # Orbax and TensorStore raise many kinds, even bare ones.
            raise InputError(
                f"the checkpoint {self._manager.directory / str(step)} is unreadable: "
                "delete it to resume from the one before"
            ) from error
        return jax.tree.map(lambda leaf: next(leaves) if leaf.size else leaf, initial)
