"""The modes of black-hole imaging."""

from typing import Any

from preview_da.applications.imaging.settings import Imaging
from preview_da.errors import InputError

from ..job import Job


def arguments(job: Job) -> dict[str, Any]:
    """Those that both of the library's calls take."""
    config = job.config
    if config.method != "pnp_dm":
        raise InputError(f"imaging has only the method pnp_dm, not {config.method!r}")
    settings = Imaging().changed(config.imaging.to_dict(), "imaging.")
    return {"settings": settings, "members": config.members, "seed": config.seed}
