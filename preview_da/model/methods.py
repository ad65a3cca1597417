"""Each method by name, built from a model's weights and the observations that it is to take."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from preview_da.assimilation.base import Assimilator, free_forecast, on_frames
from preview_da.assimilation.enkf import enkf
from preview_da.assimilation.ensemble import Ensemble
from preview_da.assimilation.interpolation import interpolation
from preview_da.assimilation.joint_ar import joint_ar
from preview_da.assimilation.letkf import letkf
from preview_da.assimilation.oi import optimal_interpolation
from preview_da.assimilation.operational import operational
from preview_da.assimilation.pnp_dm import Annealing
from preview_da.assimilation.runner import Result, Runner, join
from preview_da.assimilation.sda import sda
from preview_da.assimilation.snapshots import dps, snapshots, split_gibbs
from preview_da.assimilation.splitting import in_slabs
from preview_da.assimilation.stationary import Covariance, Covariances
from preview_da.assimilation.tto import optimised_control
from preview_da.assimilation.var4d import var4d
from preview_da.empirical import baselines, smoother
from preview_da.errors import DivergenceError, InputError
from preview_da.generative.backbone import Backbone, Forecasting
from preview_da.generative.guidance import Guidance
from preview_da.memory.members import with_members
from preview_da.model import scope
from preview_da.model.network import covariances_for, tuned_options
from preview_da.model.stages import Stages
from preview_da.model.stations import shared_errors
from preview_da.observations.networks import MAX_GAP
from preview_da.observations.preview import furthest_lead
from preview_da.observations.quality import ABSURD, FAR_OUT
from preview_da.observations.streams import Observations, Seen, compact, pieces
from preview_da.settings.running import OPTIONS, Run
from preview_da.zonal.smoother import carried_waves

COLD_SPREAD = 0.3  # Of an ensemble around a cold start, in deviations.
INHERITED_ERROR = 0.03  # Deviations: a typical analysis's, for a state that comes without its own.


@dataclass(frozen=True)
class Brief:
    """What a method is made for. `first[sample]` are the forecaster's states, known unless `cold`.

    `lead` and `options` are settled. `fitted` holds the leaves of the covariances, if an earlier
    cycle has fitted them. `inherited` states are the analyses of a controller with no memory.
    """

    stages: Stages
    run: Run
    seen: Seen
    first: np.ndarray
    lead: int
    options: dict[str, Any]
    cold: bool = False
    fitted: tuple[Any, ...] = ()
    inherited: bool = False

    def backbone(self, forecaster: Forecasting) -> Backbone:
        """With the model's sampler. Call it on the traced weights."""
        return forecaster.backbone(**self.stages.settings.sampler.to_dict())

    def covariances(self) -> Covariances:
        """For OI and 4D-Var."""
        if self.stages.is_empirical:
            model: Any = self.stages.forecaster()
            root = (
                self.fitted[0]
                if self.fitted
                else baselines.forecast_root(model, self.first[0], _first_rows(self.seen))
            )
            return baselines.covariances(model, root)
        if self.fitted:
            basis = self.stages.system.domain.basis
            return Covariances(*(Covariance(x, basis) for x in self.fitted))
        return covariances_for(self.stages, self.seen, self.first)


@dataclass
class Method:
    """`build(weights, options)` makes it. `lead` is the furthest ahead that a frame has seen.

    `options` are arguments of the compiled program, so changing them compiles nothing. `ensemble`
    is the number of members, for a method that keeps some. `fitted` is what it took from the
    observations. A method that is not `random` gives a single estimate.
    """

    brief: Brief
    build: Callable[[Any, dict[str, Any]], Any]
    weights: Any
    lead: int
    options: dict[str, Any] = field(default_factory=dict)
    ensemble: int = 0
    fitted: Any = None
    random: bool = True

    def __post_init__(self) -> None:
        self.runner = Runner(self._built, self.ensemble > 0, self.brief.run.split_grid)

    def _built(self, inputs: tuple[Any, dict[str, Any]]) -> Any:
        method, stages = self.build(*inputs), self.brief.stages
        domain, splits = stages.system.domain, self.brief.run.split_grid
        if not isinstance(method, Assimilator):
            if splits:
                raise InputError(f"{self.brief.run.method} cannot run with split_grid")
            return method
        method = on_frames(method, len(domain.fields)) if stages.is_empirical else method
        return in_slabs(method, domain.shape, jax.local_devices()) if splits else method

    @property
    def inputs(self) -> tuple[Any, dict[str, Any]]:
        """What `runner` takes as its weights."""
        return self.weights, self.options

    def _check_climate(self, states: np.ndarray, start: int) -> None:
        """A state far outside the climate is a failure, however finite."""
        stages = self.brief.stages
        centre, deviation = map(np.asarray, stages.climate()[:2])
        for sample, members in enumerate(states):
            squares = np.square((members - centre) / deviation).reshape(*members.shape[:2], -1)
            far = (squares.mean(-1) > FAR_OUT**2) | (squares.max(-1) > (2 * ABSURD) ** 2)
            if far.any():
                raise DivergenceError(
                    f"sample {sample} blew up at frame {start + far.any(0).argmax() + 1}: it lies "
                    "far outside the training data's climate. Check the first state, or shorten "
                    "the forecast and the gaps between arrivals"
                )

    def chunks(self, first: Any, seen: Seen, members: int, **resuming: Any) -> Iterator[Result]:
        """As `Runner.chunks`."""
        if members > 1 and not self.random:
            raise InputError("this method gives a single estimate: members must be 1")
        is_filter = self.ensemble and self.brief.run.method != "control"
        seen, seed = compact(seen) if is_filter else seen, self.brief.run.seed
        frame = resuming.get("origin", 0)
        for chunk in self.runner.chunks(self.inputs, seed, first, seen, members, **resuming):
            self._check_climate(chunk.states, frame)
            frame += chunk.states.shape[2]
            yield chunk

    def __call__(self, first: np.ndarray, seen: Seen, members: int = 1) -> Result:
        """All of `chunks` at once."""
        return join(list(self.chunks(first, seen, members)))


def _first_rows(seen: Seen) -> Observations:
    stream = next(each for each in seen if each.arrived.any())
    start = int(stream.arrived.argmax())
    return stream[start : start + baselines.SETTLING]


def _smoother(brief: Brief) -> Method:
    stages, run = brief.stages, brief.run
    scope.check(stages, run, brief.seen)
    lag, members = scope.lookahead(stages, run), run.members * (run.members > 1)
    counts = (
        piece.mask.reshape(piece.frames, -1).sum(1).max() for x in brief.seen for piece in pieces(x)
    )
    most = int(max(counts))

    def build(weights: Any, _: Any) -> Any:
        method = carried_waves if weights[0].zonal else smoother.carried_modes
        return method(weights[0], lag, brief.cold, members, most, weights[1])

    weights = stages.forecaster(), shared_errors(stages)
    return Method(brief, build, weights, lag, ensemble=members)


def _remembering(brief: Brief) -> Method:
    stages, run = brief.stages, brief.run
    weights = stages.forecaster(), stages.controller()
    scope.check(stages, run, brief.seen)
    lag, members = scope.lookahead(stages, run), run.members * (run.members > 1)
    error = 1.0 if brief.cold else INHERITED_ERROR * brief.inherited

    def build(weights: Any, _: Any) -> Any:
        backbone = brief.backbone(weights[0])
        method = operational(backbone, weights[1].policy(backbone, lag, first_error=error))
        return with_members(method, members) if members else method

    return Method(brief, build, weights, lag, ensemble=members)


def _control(brief: Brief) -> Method:
    stages, run = brief.stages, brief.run
    if stages.is_empirical:
        return _smoother(brief)
    if stages.settings.controller.design.remembers:
        return _remembering(brief)
    # The paper's tasks go without recovery, so that only the control brings observations in.
    recovers = stages.settings.controller.design.adaptive
    weights = stages.forecaster(), stages.controller(), stages.climate() if recovers else None
    scope.check(stages, run, brief.seen)

    def build(weights: Any, _: Any) -> Any:
        forecaster, controller, climate = weights
        backbone = brief.backbone(forecaster)
        policy = controller.policy(backbone, scope.lookahead(stages, run))
        return operational(backbone, policy, climate, run.members > 1)

    return Method(brief, build, weights, scope.lead(stages, run, brief.seen))


def _none(brief: Brief) -> Method:
    def build(forecaster: Any, _: Any) -> Any:
        return free_forecast(brief.backbone(forecaster).stochastic)

    return Method(brief, build, brief.stages.forecaster(), 0)


def _interpolation(brief: Brief) -> Method:
    stages = brief.stages
    make: Any = baselines.kriging if stages.is_empirical else interpolation
    weights = stages.forecaster() if stages.is_empirical else stages.climate()
    lead = max(furthest_lead(stream, MAX_GAP) for stream in brief.seen)
    return Method(brief, lambda weights, _: make(weights, MAX_GAP), weights, lead, random=False)


def _tto(brief: Brief) -> Method:
    def build(forecaster: Any, options: dict[str, Any]) -> Any:
        backbone = brief.backbone(forecaster)
        scale = backbone.scales.residual.mean()
        return optimised_control(backbone.sampler, brief.lead, scale, **options)

    return Method(brief, build, brief.stages.forecaster(), brief.lead, brief.options)


def _with_covariances(brief: Brief, make: Callable[..., Any], lead: int) -> Method:
    def build(weights: Any, options: dict[str, Any]) -> Any:
        return make(brief.backbone(weights[0]).deterministic, *weights[1], **options)

    covariances = brief.covariances()
    weights = brief.stages.forecaster(), covariances
    fitted = covariances.background.root if brief.stages.is_empirical else covariances
    return Method(brief, build, weights, lead, brief.options, fitted=fitted, random=False)


def _oi(brief: Brief) -> Method:
    def make(transition: Any, background: Covariance, _: Covariance, **options: Any) -> Any:
        return optimal_interpolation(transition, background, **options)

    return _with_covariances(brief, make, 0)


def _var4d(brief: Brief) -> Method:
    def make(transition: Any, b: Covariance, q: Covariance, **options: Any) -> Any:
        if "model_scale" in options:
            options["model_error"] = q.scaled(options.pop("model_scale"))
        return var4d(transition, b.scaled(options.pop("background_scale")), brief.lead, **options)

    return _with_covariances(brief, make, brief.lead)


def _ensemble(update: Callable, brief: Brief) -> Method:
    options, domain = dict(brief.options), brief.stages.system.domain
    # An empirical forecaster's own noise is as large as a cold start's error.
    cold = brief.cold and not brief.stages.is_empirical
    size, patch = max(options.pop("size"), brief.run.members), options.pop("patch")

    def build(forecaster: Any, options: dict[str, Any]) -> Any:
        backbone = brief.backbone(forecaster)
        spread = COLD_SPREAD * backbone.system.masked(backbone.scales.state) if cold else 0.0
        fixed: dict[str, Any] = {"patch": patch, "lag": brief.lead, "initial_spread": spread}
        return update(
            backbone.stochastic,
            Ensemble(size, domain.periodic, geometry=domain.geometry, **fixed, **options),
        )

    return Method(brief, build, brief.stages.forecaster(), brief.lead, options, ensemble=size)


def _frame(brief: Brief, state: Any) -> Any:
    return state[..., : len(brief.stages.system.domain.fields)]


def _sda(brief: Brief) -> Method:
    def build(model: Any, options: dict[str, Any]) -> Any:
        return lambda key, x0, seen: sda(
            key, model.prior(), Guidance(**options), _frame(brief, x0), seen
        )

    return Method(brief, build, brief.stages.window(), brief.seen[0].frames - 1, brief.options)


def _joint_ar(brief: Brief) -> Method:
    def build(model: Any, options: dict[str, Any]) -> Any:
        method = joint_ar(model.prior(), Guidance(**options))
        return method._replace(init=lambda key, x0: method.init(key, _frame(brief, x0)))

    model = brief.stages.window()
    return Method(brief, build, model, model.design.frames - 2, brief.options)


def _snapshots(brief: Brief, posterior: Callable, options: dict[str, Any]) -> Method:
    def build(weights: Any, options: dict[str, Any]) -> Any:
        flow, forecaster = weights
        backbone = brief.backbone(forecaster)
        return snapshots(posterior(flow.prior(), options), backbone.stochastic, backbone.coding)

    return Method(brief, build, (brief.stages.flow(), brief.stages.forecaster()), 0, options)


def _pnp_dm(brief: Brief) -> Method:
    options = dict(brief.options)
    fixed = {name: options.pop(name) for name in ("iterations", "calls", "noise")}
    return _snapshots(brief, lambda prior, o: split_gibbs(prior, Annealing(**fixed, **o)), options)


def _dps(brief: Brief) -> Method:
    return _snapshots(brief, lambda prior, o: dps(prior, Guidance(**o)), brief.options)


class Kind(NamedTuple):
    """How a method is made, and which `weights` it needs.

    One that `tracks` cycles a forecast, so it can lose the track. One that `absorbs` takes each
    arrival in as soon as it comes into view. One without `history` needs no first state.
    """

    make: Callable[[Brief], Method]
    weights: tuple[str, ...] = ("forecaster",)
    tracks: bool = True
    absorbs: bool = False
    history: bool = True


METHODS = {
    "control": Kind(_control, ("forecaster", "controller")),
    "none": Kind(_none, tracks=False),
    "interpolation": Kind(_interpolation, ("climate",), tracks=False),
    "oi": Kind(_oi),
    "enkf": Kind(partial(_ensemble, enkf)),
    "letkf": Kind(partial(_ensemble, letkf)),
    "4dvar": Kind(_var4d, absorbs=True),
    "4dvar_strong": Kind(_var4d, absorbs=True),
    "tto": Kind(_tto),
    "joint_ar": Kind(_joint_ar, ("window",), tracks=False, absorbs=True),
    "sda": Kind(_sda, ("window",), tracks=False),
    "pnp_dm": Kind(_pnp_dm, ("flow", "forecaster"), tracks=False, history=False),
    "dps": Kind(_dps, ("flow", "forecaster"), tracks=False, history=False),
}


def kind_of(stages: Stages, run: Run) -> Kind:
    """The run's method on this model. One with a memory begins from the climate by itself."""
    kind = METHODS[run.method]
    if stages.is_empirical and run.method in ("control", "interpolation"):
        return kind._replace(weights=("forecaster",), history=False)
    if run.method == "control" and stages.settings.controller.design.remembers:
        return kind._replace(history=False)
    return kind


def require_weights(stages: Stages, run: Run) -> None:
    """Loads those of the run's method, so that missing ones stop it before any long work."""
    for kind in kind_of(stages, run).weights:
        getattr(stages, kind)()


def make_method(stages: Stages, run: Run, seen: Seen, first: np.ndarray, **more: Any) -> Method:
    """A baseline gets the options tuned for such observations, and the controller's lead.

    The run's own `options` and `lead` go before those. `more` holds other fields of `Brief`.
    """
    require_weights(stages, run)
    observed = any(stream.arrived.any() for stream in seen)
    defaults = OPTIONS[run.method]
    tuned = tuned_options(stages, run.method, seen) if observed and defaults.to_dict() else {}
    options = defaults.changed(tuned | run.options).to_dict()
    lead = scope.lead(stages, run, seen) if run.lead is None else run.lead
    return METHODS[run.method].make(Brief(stages, run, seen, first, lead, options, **more))
