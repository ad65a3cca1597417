"""Data parallelism: each device takes a share of a batch, and all keep the whole training state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from preview_da.parallel import batched

SPLIT, WHOLE = PartitionSpec("batch"), PartitionSpec()


@dataclass(frozen=True)
class Shards:
    """A `batch` that does not divide is filled up with repeats of its last example."""

    batch: int
    mesh: Mesh | None = None

    @classmethod
    def over_all_devices(cls, batch: int) -> "Shards":
        """A batch of that size, split over the devices that can share it."""
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
        if jax.process_count() == 1:  # More devices would not shorten anyone's share.
            devices = devices[: -(-batch // -(-batch // len(devices)))]
        return cls(batch, Mesh(np.array(devices), ("batch",)) if len(devices) > 1 else None)

    @property
    def rows(self) -> np.ndarray:
        """The example in each place of the filled batch."""
        size = self.mesh.size if self.mesh else 1
        return np.arange(self.batch + -self.batch % size).clip(max=self.batch - 1)

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        if self.mesh is None:
            return tree
        return jax.make_array_from_process_local_data(NamedSharding(self.mesh, spec), tree)

    def replicate(self, tree: Any) -> Any:
        """`tree`, whole on every device."""
        return self._place(jax.device_get(tree), WHOLE) if self.mesh else tree

    def local(self, tree: Any) -> Any:
        """A replicated pytree as ordinary arrays."""
        return jax.device_put(jax.device_get(tree)) if self.mesh else tree

    def load(self, batches: Callable[..., Any], step: int) -> Any:
        """Under `jax.distributed`, a process asks only for its own rows."""
        if jax.process_count() > 1:
            mine = self.rows.reshape(jax.process_count(), -1)[jax.process_index()]
            return self._place(batches(step, mine), SPLIT)
        if self.mesh is None:
            return batches(step)
        return self._place(jax.tree.map(lambda x: np.asarray(x)[self.rows], batches(step)), SPLIT)

    def _among_zeros(self, mine: Array) -> Array:
        """This device's rows, in their place in the filled batch."""
        zeros = jnp.zeros((len(self.rows), *mine.shape[1:]), mine.dtype)
        start = jax.lax.axis_index("batch") * len(mine)
        return jax.lax.dynamic_update_slice_in_dim(zeros, mine, start, 0)

    def mean(self, f: Callable[..., Any], shared: Any, examples: Any, others: Any) -> Any:
        """For `f(shared, example, other) -> (summand, output)`: the summands' mean, and outputs.

        `examples` come from `load`, and `others` have one row for each example.
        """

        def total(shared: Any, examples: Any, others: Any, counted: Any) -> Any:
            each, outputs = batched(lambda *row: f(shared, *row), examples, others)
            sums = jax.tree.map(lambda x: (x.T * counted).T.sum(0) / self.batch, each)
            if self.mesh is None:
                return sums, outputs
            # Each exchange between hosts has a long latency, so one sum also gathers the outputs.
            flat, restore = ravel_pytree((sums, jax.tree.map(self._among_zeros, outputs)))
            return restore(jax.lax.psum(flat, "batch"))

        counted = jnp.arange(len(self.rows)) < self.batch
        if self.mesh is None:
            return total(shared, examples, others, counted)
        specs: Any = {"in_specs": (WHOLE, SPLIT, SPLIT, SPLIT), "out_specs": WHOLE}
        sums, outputs = jax.shard_map(total, mesh=self.mesh, check_vma=False, **specs)(
            shared, examples, jax.tree.map(lambda x: x[self.rows], others), counted
        )
        return sums, jax.tree.map(lambda x: x[: self.batch], outputs)
