"""Data parallelism: each device takes a share of a batch, and all keep the whole training state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from preview_da.parallel import side_by_side, suits_vmap

SPLIT, WHOLE = PartitionSpec("batch"), PartitionSpec()


@dataclass(frozen=True)
class Shards:
    """A `batch` that does not divide is filled up with repeats of its last example.

    With `together`, a CPU too takes its share under `vmap`, which suits tiny examples.
    """

    batch: int
    mesh: Mesh | None = None
    together: bool = False

    @classmethod
    def over_all_devices(cls, batch: int, together: bool = False) -> Shards:
        """A batch of that size, split over the devices that can share it."""
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
        if jax.process_count() == 1:  # More devices would not shorten anyone's share.
            devices = devices[: -(-batch // -(-batch // len(devices)))]
        mesh = Mesh(np.array(devices), ("batch",)) if len(devices) > 1 else None
        return cls(batch, mesh, together)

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

    def _own_gradient(self, loss: Callable[..., Any], params: Any, *rows: Any) -> Any:
        """This device's part of `gradient`, from `rows` of weights and of `loss`'s arguments."""

        def weighted(params: Any, weight: Array, *row: Any) -> tuple[Array, Any]:
            value, output = loss(params, *row)
            return weight * value, output

        def summed(params: Any) -> tuple[Array, Any]:
            values, outputs = side_by_side(partial(weighted, params), *rows)
            return values.sum(), outputs

        if self.together or suits_vmap(rows):
            (value, outputs), grads = jax.value_and_grad(summed, has_aux=True)(params)
            return (value, grads), outputs
        of_one = partial(jax.value_and_grad(weighted, has_aux=True), params)
        (values, outputs), grads = jax.lax.map(lambda row: of_one(*row), rows)
        return jax.tree.map(lambda x: x.sum(0), (values, grads)), outputs

    def gradient(self, loss: Callable[..., Any], shared: Any, examples: Any, others: Any) -> Any:
        """`(mean, its gradient), outputs` of `loss(params, frozen, example, other)`.

        That returns a value and an output. `shared` is `(params, frozen)`, `examples` come from
        `load`, and `others` have one row for each example.
        """

        def total(shared: Any, examples: Any, others: Any, counted: Any) -> Any:
            (params, frozen), rows = shared, (counted / self.batch, examples, others)
            sums, outputs = self._own_gradient(lambda p, *row: loss(p, frozen, *row), params, *rows)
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
