"""What a controller was trained for, and how far ahead it looks."""

import numpy as np

from preview_da.errors import InputError
from preview_da.model.network import EXACT
from preview_da.model.stages import Stages
from preview_da.observations.networks import MAX_NOISE
from preview_da.observations.preview import furthest_lead
from preview_da.observations.streams import Seen, pieces
from preview_da.observations.tasks import Task
from preview_da.settings.running import Run

NOISE_MARGIN = 1.5  # A controller still works with this much more noise than it trained on.
LAG, MAX_LAG = 3, 12  # Frames of carried error modes, whose cost grows with the square of that.
ANY_NETWORK = "use a model that takes any network, such as 'general'"


def lookahead(stages: Stages, run: Run) -> int:
    """The run's, or else the model's."""
    own = LAG if stages.is_empirical else stages.settings.controller.design.lookahead
    return own if run.lookahead is None else run.lookahead


def check(stages: Stages, run: Run, seen: Seen) -> None:
    """Refuses observations for which the controller would give a poor answer."""
    if stages.is_empirical:
        if lookahead(stages, run) > MAX_LAG:
            raise InputError(f"this model looks at most {MAX_LAG} frames ahead")
        return
    section, deviation = stages.settings.controller, np.asarray(stages.forecaster().scales.state)
    if lookahead(stages, run) != section.design.lookahead and not section.design.adaptive:
        raise InputError(f"this controller has a fixed look-ahead: {ANY_NETWORK}")
    if lookahead(stages, run) > section.design.lookahead:
        raise InputError(f"this controller looks at most {section.design.lookahead} frames ahead")
    names = list(dict.fromkeys(map(str, section.curriculum.each_task)))
    trained = section.curriculum.noise_std / np.median(deviation)
    for piece in (piece for stream in seen for piece in pieces(stream) if piece.arrived.any()):
        noise = np.median(piece.noise_std[piece.mask] / deviation[piece.fields[piece.mask]])
        if {"random", "poor"} & set(names):
            if noise > NOISE_MARGIN * MAX_NOISE:
                raise InputError(
                    f"the observations' error is {noise:.2g} of the fields' deviation, and the "
                    f"controller was trained for up to {MAX_NOISE}: use the method letkf"
                )
        elif not (
            trained / NOISE_MARGIN <= noise <= EXACT + trained * NOISE_MARGIN
            and any(Task.named(name).describes(piece) for name in names)
        ):
            error = section.curriculum.noise_std
            known = f"complete {', '.join(names)}"
            known = f"{known} with an error of {error:g}" if error else f"exact, {known}"
            raise InputError(f"this controller knows only {known}: {ANY_NETWORK}")


def lead(stages: Stages, run: Run, seen: Seen) -> int:
    """The furthest lead whose values the controller really reads."""
    design = stages.settings.controller.design
    if stages.is_empirical or design.remembers:
        return lookahead(stages, run)
    reach = min(design.reach, lookahead(stages, run))
    return max(furthest_lead(stream, reach, design.arrivals) for stream in seen)
