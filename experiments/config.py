"""From `NAME[:VARIANT]` and `--config.KEY=VALUE` to one ConfigDict."""

import ast
import runpy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from preview_da.errors import InputError
from preview_da.settings.base import no_such_setting
from preview_da.settings.training import Settings
from preview_da.systems.named import is_built_in

CONFIGS = Path(__file__).resolve().parents[1] / "configs"
Change = Callable[[ConfigDict], None]


def names() -> list[str]:
    """Of the shipped configs."""
    shared = {"__init__", "defaults", "variants"}
    return sorted({path.stem for path in CONFIGS.glob("*.py")} - shared)


def settings_of(config: ConfigDict) -> Settings:
    """The part of a config that weights depend on."""
    return Settings().changed({spec.name: config[spec.name].to_dict() for spec in fields(Settings)})


def _changes(path: Path, chosen: list[str]) -> list[Change]:
    """The file's `configure`, then each variant. A file may add variants, or add to shared ones."""
    experiment = runpy.run_path(str(path))
    if "configure" not in experiment:
        raise InputError(f"{path} must define configure(config)")
    variants: dict[str, list[Change]] = {}
    for module in (runpy.run_path(str(CONFIGS / "variants.py")), experiment):
        for name in module.get("__all__", ()):
            variants.setdefault(name, []).append(module[name])
    if unknown := [name for name in chosen if name not in variants]:
        raise InputError(f"no variant {unknown[0]!r}: choose from {', '.join(variants)}")
    return [experiment["configure"], *(change for name in chosen for change in variants[name])]


def _take_stored(config: ConfigDict, stored: Mapping[str, Any]) -> None:
    """A stored model's system is taken only if it is built in, since it names code to run."""
    system = stored["system"]
    if is_built_in(system.get("name", "")) or system.get("name", "") == config.system.get("name"):
        data = {name: value for name, value in stored["data"].items() if name != "edition"}
        config.system, config.data = ConfigDict(system), ConfigDict(data)
    elif "periodic" in system and "periodic" in config.system:
        config.system.update(system)
    sections = {name: x for name, x in stored.items() if name not in ("system", "data")}
    config.update(settings_of(config).changed(sections).to_dict())


def load_config(
    spec: str, overrides: list[str], stored: Mapping[str, Any] | None = None
) -> tuple[ConfigDict, str]:
    """The defaults, the config's file, its variants, a `stored` model's settings, the overrides.

    Each function already sees the overrides, so that what it derives from a setting follows them.
    Also returns the config's name.
    """
    source, _, chain = spec.partition(":")
    path = CONFIGS / f"{source}.py" if source in names() else Path(source)
    if not path.is_file():
        raise InputError(f"no config {source!r}: give a file, or one of {', '.join(names())}")
    chosen = chain.split(",") if chain else []
    config = runpy.run_path(str(CONFIGS / "defaults.py"))["defaults"]()
    for change in _changes(path, chosen):
        for override in overrides:
            with suppress(InputError):  # A later function may add the key.
                _override(config, override)
        change(config)
    if stored:
        _take_stored(config, stored)
    for override in overrides:
        _override(config, override)
    settings_of(config)
    return config.lock(), "-".join([path.stem, *chosen])


def _override(config: ConfigDict, flag: str) -> None:
    name, equals, text = flag.removeprefix("--config.").partition("=")
    if not flag.startswith("--config.") or not equals:
        raise InputError(f"unknown argument {flag!r}: settings are written --config.KEY=VALUE")
    section, (*parents, key) = config, name.split(".")
    for depth, part in enumerate((*parents, key)):
        known = list(section) if isinstance(section, ConfigDict) else []
        if part not in known:
            raise no_such_setting(".".join(name.split(".")[: depth + 1]), known)
        parent, section = section, section[part]
    kind = parent.get_type(key)
    try:
        parent[key] = _parse(text, kind)
    except (KeyError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"{name} needs a value of type {kind.__name__}, not {text!r}") from error


def _parse(text: str, kind: type) -> Any:
    if kind is bool:
        return {"true": True, "false": False}[text.lower()]
    if kind is tuple:
        value = ast.literal_eval(text)
        return tuple(value) if isinstance(value, list | tuple) else (value,)
    return kind(text)
