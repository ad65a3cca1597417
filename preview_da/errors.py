"""Failures that a user can fix, as opposed to faults of the program."""

from typing import Any


class PreviewError(Exception):
    """Its message names the cause, and the command line prints nothing else."""


class InputError(PreviewError, ValueError):
    """A file, setting or array is not what the job needs."""


class MissingWeightsError(InputError):
    """No weights fit a model's settings. Training `stage` would make them."""

    stage = ""


class DivergenceError(PreviewError, FloatingPointError):
    """A loss stopped being finite, or a rollout left the system's climate."""


class LostTrackError(PreviewError):
    """The forecasts stayed far from the observations, so the `analysis` cannot be trusted."""

    analysis: Any = None


class StorageError(PreviewError, OSError):
    """A result could not be written, or a checkpoint could not be read."""


class Terminated(KeyboardInterrupt):
    """The run was asked to stop, and has saved what it could."""


class Termination:
    """Install `handle` for SIGTERM to end a run at once, or after training has saved its step."""

    deferred = requested = False

    @classmethod
    def handle(cls, *_: object) -> None:
        """A handler for `signal.signal`."""
        cls.requested = True
        if not cls.deferred:
            raise Terminated
