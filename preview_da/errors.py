"""Failures that a user can fix, as opposed to faults of the program."""


class PreviewError(Exception):
    """Its message names the cause, and the command line prints nothing else."""


class InputError(PreviewError, ValueError):
    """A file, setting or array is not what the job needs."""


class DivergenceError(PreviewError, FloatingPointError):
    """A loss or a rollout stopped being finite."""


class LostTrackError(PreviewError):
    """The forecasts stayed far from the observations, so the analysis cannot be trusted."""


class StorageError(PreviewError, OSError):
    """A result could not be written, or a checkpoint could not be read."""


class Terminated(KeyboardInterrupt):
    """The run was asked to stop, and has saved what it could."""
