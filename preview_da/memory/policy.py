"""The Policy of the controller that remembers. Once a frame:

    forecast and analysis at the far end of the preview -> hindsight -> plan for the present

So each forecast and each analysis is made once. The plan reaches the state as the control u.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import Info
from preview_da.assimilation.control import Memory, Policy
from preview_da.assimilation.innovations import innovations
from preview_da.assimilation.stationary import Covariance
from preview_da.assimilation.tracking import judge, off_track_limit
from preview_da.generative.backbone import Backbone, Context
from preview_da.generative.sampler import Sampler, single_level
from preview_da.memory.belief import Belief, Filter, Lesson
from preview_da.memory.carried import ModeFilter
from preview_da.memory.hindsight import Aim, Entry, Hindsight, Trail, reconsidered
from preview_da.memory.latent import LatentFilter
from preview_da.memory.nodes import Nodes
from preview_da.memory.sketch import sketch_of, whole
from preview_da.networks.memory import MemoryNet
from preview_da.observations.credibility import Credibility, Departures, findings_of_nothing
from preview_da.observations.preview import drifted
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task
from preview_da.parallel import branch
from preview_da.settings.training import Design

# A forecast is off track if it misses by more than the usual limit and so many expected errors,
# or by so many limits whatever was expected.
BELIED = 3.0
USELESS = 2.0  # So is an analysis whose expected error is that many times the limit.
ATTEMPTS = 2
NO_ARRIVAL = {
    "used": np.int32(0),
    "rejected": np.int32(0),
    "innovation": np.float32("nan"),
    "off_track": np.False_,
}


class Recollection(NamedTuple):
    """The policy's memory: its `newest` belief, and the frames that wait to be made.

    Training takes the reports' errors as they are stated, and has no `credibility`.
    """

    newest: Belief
    waiting: Hindsight
    credibility: Any


class Plan(NamedTuple):
    """The control `u` that takes a frame's mean forecast to its aim.

    While the first frames fill the preview, it is not `due`, and the state stays as it `was`.
    """

    u: Array
    due: Array
    was: Array
    memory: Recollection
    diagnostics: dict[str, Array]


class Outcome(NamedTuple):
    """Of an arrival: its frame's `entry`, the `sums` of earlier frames, and what reports it had.

    It is `due` if the arrival is still to be analysed, or to be analysed again.
    """

    entry: Entry
    sums: tuple[Array, Array]
    credibility: Any
    findings: dict[str, Array]
    due: Array


def _settled(analysed: Callable[[Any], Outcome], unseen: Outcome) -> Outcome:
    """An analysis that shows its reports to be far worse than was believed is made again."""

    def attempt(_: Any, last: Outcome) -> Outcome:
        return branch(last.due, lambda: analysed(last.credibility), lambda: last)

    if unseen.credibility is None:
        return attempt(0, unseen)
    return jax.lax.fori_loop(0, ATTEMPTS, attempt, unseen)


@dataclass(frozen=True)
class Remembering:
    """The stages, for a present frame that lies `lag` frames behind the newest of `slots`.

    One that is made for no look-ahead has no need of a planner, and `plans` nothing.
    """

    filter: Any
    lag: int | Array
    slots: int
    plans: bool

    def _entry(self, belief: Belief, lesson: Lesson, verdict: dict[str, Any]) -> Entry:
        cells = self.filter.backbone.system.domain.geometry.cells
        return Entry(belief, lesson, verdict, Trail(cells, jnp.array(0), jnp.array(False)))

    def begin(self, x0: Array, error: Array | float = 0.0) -> Recollection:
        """At `x0`, whose RMS `error` is in deviations."""
        steps = self.filter
        belief = steps.begin(x0, error)
        entry = self._entry(belief, steps.no_lesson(belief), NO_ARRIVAL)
        credibility = None if steps.training else Credibility.as_stated(x0.shape)
        return Recollection(belief, Hindsight.of(entry, self.slots), credibility)

    def _verdict(self, stated: Observations, before: Array, forecast: Array, std: Array) -> dict:
        """Off track if the innovations belie the error `before`, or if too little is known."""
        backbone = self.filter.backbone
        verdict, limit = judge(backbone, stated, forecast), off_track_limit(backbone)
        belied = verdict.misfit > jnp.clip(BELIED * jnp.sqrt(before.mean()), limit, BELIED * limit)
        useless = jnp.sqrt(jnp.mean(std**2)) > USELESS * limit
        return verdict._replace(off_track=belied | useless).summary

    def _analysed(
        self, forecast: Belief, credibility: Any, stated: Observations
    ) -> tuple[Entry, Any, dict[str, Array], Array]:
        """The newest belief after an arrival, and the last three fields of its `Outcome`."""
        steps = self.filter
        learns = credibility is not None and stated.where is not None
        judged = credibility.judged(stated, jax.lax.stop_gradient(forecast.x)) if learns else None
        arrival = judged.arrival if judged else stated
        seen = innovations(steps.backbone, arrival, forecast.x, steps.hold)
        belief, lesson = steps.analyse(forecast, seen)
        verdict = self._verdict(stated, steps.variance(forecast.modes), forecast.x, lesson.std)
        entry = self._entry(belief, lesson, verdict)
        if not judged:
            return entry, credibility, findings_of_nothing(stated), jnp.array(False)
        variance = seen.arrival.noise_std**2
        share = variance / (variance + steps.expected(forecast, seen))
        credibility = judged.learned(Departures.of(seen.arrival, forecast.x, belief.x, share))
        overturned = judged.is_overturned(credibility.judged(stated, forecast.x))
        return entry, credibility, judged.findings, overturned

    def _advance(
        self, memory: Recollection, arrival: Observations, mean: Array | None
    ) -> tuple[Recollection, dict[str, Array]]:
        steps, waiting = self.filter, memory.waiting
        forecast = steps.forecast(memory.newest, mean)
        nothing = steps.no_lesson(forecast)

        def analysed(credibility: Any) -> Outcome:
            entry, credibility, findings, due = self._analysed(forecast, credibility, arrival)
            own = nothing._replace(std=entry.lesson.std, message=entry.lesson.message)
            sums = waiting.sums_after(entry.lesson)
            return Outcome(entry._replace(lesson=own), sums, credibility, findings, due)

        if steps.network.is_initializing():  # Flax cannot create weights inside a branch.
            analysed(memory.credibility)
        arrived, trails, system = arrival.mask.any(), waiting.ring.trail, steps.backbone.system
        unseen = Outcome(
            self._entry(forecast, nothing, NO_ARRIVAL),
            waiting.ring.lesson[:2],
            memory.credibility,
            findings_of_nothing(arrival),
            arrived,
        )
        entry, sums, credibility, findings, _ = _settled(analysed, unseen)
        if self.slots > 1:
            geometry = system.domain.geometry
            positions = steps.hold(drifted(system, memory.newest.x, forecast.x, geometry.cells))
            trails = waiting.trails_after(geometry, positions, arrived)
        waiting = waiting.moved_on(sums, trails, entry)
        return Recollection(entry.belief, waiting, credibility), findings

    def survey(self, context: Context, window: Observations, memory: Recollection) -> Plan:
        """Takes in the arrival at the far end, and plans the present frame."""
        steps, scales = self.filter, self.filter.backbone.scales
        is_filter = isinstance(self.lag, int) and not self.lag
        memory, findings = self._advance(memory, window[0], context.mean if is_filter else None)
        present = memory.newest.frame - self.lag
        entry = memory.waiting.at(present.clip(0))
        if self.plans:
            aim = reconsidered(steps, memory.waiting, entry, context, self.lag)
        else:
            aim = Aim(entry.belief.x, entry.lesson.std, entry.belief.modes)
        newest_std = memory.waiting.at(memory.newest.frame).lesson.std
        errors = {"std": aim.std, "modes": aim.modes, "newest_std": newest_std}
        diagnostics = {name: scales.state * x for name, x in errors.items()}
        diagnostics |= entry.verdict | findings | {"newest": memory.newest.x, "pull": jnp.zeros(())}
        u = (aim.x - context.mean) / scales.residual
        return Plan(u, present > 0, context.state, memory, diagnostics)

    def update(
        self, memory: Recollection, plan: Plan, window: Observations, made: Info
    ) -> tuple[Recollection, Info]:
        """Without a preview, the frame that was made is the newest belief."""
        x, newest = jnp.where(plan.due, made.x, plan.was), plan.memory.newest
        newest = newest._replace(x=jnp.where(self.lag == 0, x, newest.x))
        return plan.memory._replace(newest=newest), Info(x, made.diagnostics | plan.diagnostics)


def _about_the_mean(steps: Filter, sampler: Sampler) -> Sampler:
    """One substep from a latent of zero: a denoiser would only blur what the plan has settled."""
    residual = steps.backbone.scales.residual
    return Sampler(
        lambda x: steps.hold(sampler.prepare(x)),
        lambda key, context: jnp.zeros_like(context.mean),
        single_level(),
        lambda key, z, level, context: (z, None),
        lambda z, context: context.mean + residual * z,
    )


def network_of(design: Design, backbone: Backbone) -> MemoryNet:
    """Unbound."""
    domain = backbone.system.domain
    nodes = Nodes(domain.geometry, design.half_width)
    return MemoryNet(len(domain.fields), nodes, design)


def stages_of(
    network: Any,
    given: dict[str, Any],
    design: Design,
    backbone: Backbone,
    lag: int | Array,
    training: bool = False,
) -> Remembering:
    """For a bound `network`. `given` holds the controller's arrays that are not trained."""
    domain = backbone.system.domain
    climate = Covariance(given["climate"], domain.basis)
    core = given.get("core")
    sketch = whole(backbone) if core is None else sketch_of(core, backbone, design.sketch_steps)
    steps: Filter = LatentFilter(network, backbone, training)
    if design.modes:
        steps = ModeFilter(network, backbone, training, sketch, climate, design.modes)
    slots = 1 + (lag if isinstance(lag, int) else design.lookahead)
    return Remembering(steps, lag, slots, design.lookahead > 0)


def init_params(key: Array, design: Design, backbone: Backbone, given: dict[str, Any]) -> Any:
    """Untrained weights, beside the `given` arrays."""
    x = jnp.zeros(backbone.system.domain.state_shape)
    window = jax.tree.map(jnp.asarray, Task(False, 1, 1).observe(np.zeros((1, *x.shape))))
    context = backbone.sampler.prepare(x)

    def once(network: MemoryNet) -> Array:
        stages = stages_of(network, given, design, backbone, design.lookahead)
        return stages.survey(context, window, stages.begin(x)).u

    return {**network_of(design, backbone).init(key, method=once), "given": given}


def remembering(
    params: Any,
    design: Design,
    backbone: Backbone,
    lag: int | Array,
    training: bool = False,
    error: Array | float = 0.0,
) -> Policy:
    """From a first state whose RMS `error` is that many deviations.

    Its diagnostics are the frame's `std`, the `modes` of its error, and those of `operational`. Of
    the far end they are the `newest` estimate, `newest_std`, and `credibility.Judged.findings`.
    """
    network = network_of(design, backbone).bind({"params": params["params"]})
    stages = stages_of(network, params["given"], design, backbone, lag, training)
    memory = Memory(lambda x0: stages.begin(x0, error), stages.update)
    return Policy(
        stages.survey,
        lambda z, level, context, plan, u_prev: plan.u,
        gamma=1.0,
        lookahead=0,
        memory=memory,
        lag=stages.slots - 1,
        steered=partial(_about_the_mean, stages.filter),
    )
