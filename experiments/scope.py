"""What a config's controller was trained for, and how far ahead it looks."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from preview_da.errors import InputError
from preview_da.observations.networks import MAX_NOISE
from preview_da.observations.preview import furthest_lead
from preview_da.observations.quality import value_scale
from preview_da.observations.streams import Observations, Stream, pieces
from preview_da.observations.tasks import Task

from .job import Job

Seen = Sequence[Observations | Stream]
EXACT = 2e-3  # Noise below this share of a field's deviation is below the forecaster's own error.


def lookahead(job: Job) -> int:
    design, chosen = job.config.controller.design, job.config.lookahead
    return design.lookahead if chosen is None else chosen


def check(job: Job, seen: Seen, deviation: Array) -> None:
    """Refuses observations for which the controller would give a poor answer."""
    section, general = job.config.controller, "use --config=general, which takes any network"
    if lookahead(job) != section.design.lookahead and not section.design.adaptive:
        raise InputError(f"this controller has a fixed look-ahead: {general}")
    if lookahead(job) > section.design.lookahead:
        raise InputError(f"this controller looks at most {section.design.lookahead} frames ahead")
    names = list(dict.fromkeys(section.curriculum.tasks.split(",")))
    for piece in (piece for stream in seen for piece in pieces(stream) if piece.arrived.any()):
        first, shape = piece[piece.arrived.argmax()], job.system.domain.state_shape
        scale = np.asarray(value_scale(first.measure, 0 * deviation, deviation, shape))
        noise = float(np.median((first.noise_std / scale)[first.mask]))
        if "random" in names:
            if noise > 1.5 * MAX_NOISE:
                raise InputError(
                    f"noise_std is {noise:.2g} of the fields' deviation, and the controller was "
                    f"trained for up to {MAX_NOISE}: use --config.method=letkf"
                )
        elif noise > EXACT or not any(Task.named(name).describes(piece) for name in names):
            raise InputError(
                f"this controller knows only exact, complete {', '.join(names)}: {general}"
            )


def lead(job: Job, seen: Seen) -> int:
    """The furthest lead whose values the controller really reads."""
    design = job.config.controller.design
    reach = min(design.reach, lookahead(job))
    return max(furthest_lead(stream, reach, design.arrivals) for stream in seen)
