"""Systems by name, so that a config or a weight file can refer to one."""

import pkgutil
from typing import TYPE_CHECKING, Any

from preview_da.errors import InputError

if TYPE_CHECKING:  # Reading a config does not wait for JAX.
    from preview_da.systems.base import System

MAX_SIZE = 4096


def is_built_in(name: str) -> bool:
    """Whether `name` is one of this package's systems, which alone a weight file may call."""
    module = name.rpartition(":")[2]
    spellings = module, f"preview_da.systems.{module}:{module}"
    return name in spellings and module.isidentifier()


def make_system(name: str, **settings: Any) -> System:
    """Calls the function `name`: "package.module:function", or a module of this folder."""
    if isinstance(size := settings.get("size"), int) and not 1 <= size <= MAX_SIZE:
        raise InputError(f"system.size must lie between 1 and {MAX_SIZE}, not {size}")
    path = name if ":" in name else f"preview_da.systems.{name}:{name}"
    try:
        factory = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the system {name!r} is not a module:function ({error})") from error
    return factory(**settings)
