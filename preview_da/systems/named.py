"""Systems by name, so that a config or a weight file can refer to one."""

import pkgutil
from typing import Any

from preview_da.errors import InputError
from preview_da.systems.base import System


def make_system(name: str, **settings: Any) -> System:
    """Calls the function `name`: "package.module:function", or a module of this folder."""
    path = name if ":" in name else f"preview_da.systems.{name}:{name}"
    try:
        factory = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the system {name!r} is not a module:function ({error})") from error
    return factory(**settings)
