"""The frames between the present and the far end of the preview, which later arrivals improve.

Each keeps its belief, and what has been learned since, in its own modes: an ensemble smoother
whose work on the grid is done once, when the frame is made. What the modes do not explain of the
next arrival is carried back along the flow.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.generative.backbone import Context
from preview_da.geometry import Geometry
from preview_da.memory.belief import FRAME, LOG_GAIN, LONGEST_WAIT, Belief, Lesson
from preview_da.memory.carried import ModeFilter
from preview_da.networks.memory import bounded

# Before training: the shares of the forecast from the last frame made, and of the two hindsights.
FROM_BEFORE, FROM_LATER = 0.3, 0.6
LEAD_GAIN = 12  # The planner knows the next arrival by this ÷ its lead, or by 0 if there is none.
FURTHEST = 4.0  # Expected errors. A forecast that differs by more from the belief is no evidence.


class Trail(NamedTuple):
    """The `positions` to which a frame's cells have drifted, `lead` frames later.

    It has `ended` once it meets an arrival.
    """

    positions: Array
    lead: Array
    ended: Array


class Entry(NamedTuple):
    """A frame's `belief`, the sum of what later arrivals taught, and the `verdict` on its own."""

    belief: Belief
    lesson: Lesson
    verdict: dict[str, Any]
    trail: Trail


class Hindsight(NamedTuple):
    """Entries along a leading axis, each in the slot of its frame."""

    ring: Entry

    @classmethod
    def of(cls, entry: Entry, slots: int) -> Hindsight:
        """With the same in every slot."""
        return cls(jax.tree.map(lambda x: jnp.stack([x] * slots), entry))

    def _slot(self, frame: Array) -> Array:
        return frame % len(self.ring.belief.frame)

    def at(self, frame: Array) -> Entry:
        """That frame's."""
        return jax.tree.map(lambda ring: ring[self._slot(frame)], self.ring)

    def message_for(self, entry: Entry, geometry: Geometry) -> Array:
        """That of the next arrival after `entry`, carried back along the flow."""
        positions, lead, ended = entry.trail
        message = self.ring.lesson.message[self._slot(entry.belief.frame + lead)]
        return ended * geometry.read(message, positions)

    def trails_after(self, geometry: Geometry, positions: Array, arrived: Array) -> Trail:
        """Those of all slots, after a frame in which the cells drifted to `positions`."""

        def follow(trail: Trail) -> Trail:
            moved = trail.positions + geometry.read(positions - geometry.cells, trail.positions)
            kept = partial(jnp.where, trail.ended)
            return jax.tree.map(kept, trail, Trail(moved, trail.lead + 1, arrived))

        return jax.vmap(follow)(self.ring.trail)

    def sums_after(self, lesson: Lesson) -> tuple[Array, Array]:
        """The `mixing` and the `weights` of all slots, after one more lesson."""
        mixing, weights, *_ = self.ring.lesson
        with jax.default_matmul_precision("highest"):
            return mixing @ lesson.mixing, weights + mixing @ lesson.weights

    def moved_on(self, sums: tuple[Array, Array], trails: Trail, newest: Entry) -> Hindsight:
        """With those `sums` and `trails`, and with `newest` in the oldest one's place."""
        lessons = self.ring.lesson._replace(mixing=sums[0], weights=sums[1])
        ring, slot = (
            self.ring._replace(lesson=lessons, trail=trails),
            self._slot(newest.belief.frame),
        )
        return Hindsight(jax.tree.map(lambda ring, x: ring.at[slot].set(x), ring, newest))


class Aim(NamedTuple):
    """The best estimate `x` of a frame, with its expected error `std` and `modes` in deviations."""

    x: Array
    std: Array
    modes: Array


def reconsidered(
    steps: ModeFilter, waiting: Hindsight, entry: Entry, context: Context, lag: int | Array
) -> Aim:
    """The planner's blend of a frame's belief, what was learned later, and the present forecast."""
    system, unit, nodes = steps.backbone.system, steps.backbone.scales.state, steps.nodes
    belief, lesson, _, trail = entry
    modes, stated = steps.hold((belief.modes, lesson.std))
    is_newest = isinstance(lag, int) and not lag
    shrunk = modes if is_newest else nodes.mixed(modes, steps.hold(lesson.mixing))
    before, after = steps.variance(modes), steps.variance(shrunk)
    size = steps.local_size(after)
    from_later = [
        nodes.weighted(modes, weights) / size for weights in jnp.unstack(lesson.weights, axis=-1)
    ]
    guess = FROM_LATER * sum(from_later)
    from_before = (context.mean - belief.x) / unit / size - guess
    from_before /= jnp.sqrt(1 + (from_before / FURTHEST) ** 2)
    message = waiting.message_for(entry, nodes.geometry) / size
    message /= jnp.sqrt(1 + jnp.mean(message**2) / FURTHEST**2)
    candidates = [from_before, *from_later]

    ratios = after / size**2, after / before, stated**2 / before
    channels = [*map(system.with_features, candidates), *(jnp.log(ratio) / 2 for ratio in ratios)]
    logs = jnp.log(jnp.stack([after.mean() ** 0.5, (after.mean() / before.mean()) ** 2]))
    lead = trail.ended * LEAD_GAIN / trail.lead.clip(1)
    frames = jnp.stack([lag, belief.waited.clip(max=LONGEST_WAIT), lead])
    output = steps.network.planner(
        jnp.concatenate([*channels, message, context.condition, belief.latent], -1),
        jnp.concatenate([LOG_GAIN * logs, FRAME * frames]),
    )
    change, log_gain, shares = jnp.split(output, [len(unit), 2 * len(unit)], -1)
    change += guess + FROM_BEFORE * (lag > 0) * from_before
    candidates.append(message[..., : len(unit)])
    change += sum(shares[..., i, None] * each for i, each in enumerate(candidates)) / 2
    gain = stated / jnp.sqrt(before) * bounded(log_gain)
    return Aim(steps.shifted(belief.x, size * change), gain * after**0.5, gain * shrunk)
