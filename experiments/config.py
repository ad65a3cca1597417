"""From `NAME[:VARIANT]` and `--config.KEY=VALUE` to one ConfigDict."""

import ast
import difflib
import json
import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from preview_da.errors import InputError

CONFIGS = Path(__file__).resolve().parents[1] / "configs"


def names() -> list[str]:
    shared = {"__init__", "defaults", "variants"}
    return sorted({path.stem for path in CONFIGS.glob("*.py")} - shared)


def forecaster_label(config: ConfigDict) -> str:
    architecture = config.forecaster.architecture
    return "follmer" if architecture.process == "follmer" else architecture.core


def task_label(config: ConfigDict) -> str:
    """Names what the baselines are tuned for."""
    return config.task + (f"_noise{config.test.noise_std:g}" if config.test.noise_std else "")


def load_config(spec: str, overrides: list[str]) -> tuple[ConfigDict, str]:
    """The defaults, then the experiment's file, its variants and the overrides. Also its name."""
    source, _, chain = spec.partition(":")
    path = CONFIGS / f"{source}.py" if source in names() else Path(source)
    if not path.is_file():
        raise InputError(f"no config {source!r}: give a file, or one of {', '.join(names())}")
    experiment = runpy.run_path(str(path))
    if "configure" not in experiment:
        raise InputError(f"{path} must define configure(config)")
    shared = runpy.run_path(str(CONFIGS / "variants.py"))
    variants: dict[str, list] = {}
    for module in (shared, experiment):  # An experiment may add variants, or add to a shared one.
        for name in module.get("__all__", ()):
            variants.setdefault(name, []).append(module[name])
    chosen = chain.split(",") if chain else []
    if unknown := [name for name in chosen if name not in variants]:
        raise InputError(f"no variant {unknown[0]!r}: choose from {', '.join(variants)}")

    def build(baselines: dict[str, Any]) -> ConfigDict:
        config = runpy.run_path(str(CONFIGS / "defaults.py"))["defaults"]()
        config.baselines.update(baselines)
        for change in (experiment["configure"], *(f for name in chosen for f in variants[name])):
            change(config)
        for override in overrides:
            _override(config, override)
        return config

    # The baselines' defaults depend on the forecaster and the task, and the user's choices win.
    draft, tuned = build({}), json.loads((CONFIGS / "tuned.json").read_text(encoding="utf-8"))
    config = build(tuned.get(forecaster_label(draft), {}).get(task_label(draft), {}))
    _check(config)
    return config.lock(), "-".join([path.stem, *chosen])


def _override(config: ConfigDict, flag: str) -> None:
    name, equals, text = flag.removeprefix("--config.").partition("=")
    if not flag.startswith("--config.") or not equals:
        raise InputError(f"unknown argument {flag!r}: settings are written --config.KEY=VALUE")
    section, (*parents, key) = config, name.split(".")
    for part in (*parents, key):
        known = list(section) if isinstance(section, ConfigDict) else []
        if part not in known:
            hint = difflib.get_close_matches(part, known, 1)
            raise InputError(f"no setting {name!r}" + (f": try {hint[0]!r}" if hint else ""))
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


def _check(config: ConfigDict) -> None:
    least = {"members": 1, "seed": 0, "forecast_frames": 0, "checkpoint_every": 1}
    least |= {"test.count": 1, "test.frames": 1, "sampler.steps": 1}
    least |= {"lookahead": 0, "baselines.lead": 0, "withhold": 0, "test.noise_std": 0}
    if "path" not in config.data:
        least |= {"data.train.count": 1, "data.validation.count": 1}
    for name, bound in least.items():
        if config[name] is not None and not config[name] >= bound:
            raise InputError(f"{name} must be at least {bound}, not {config[name]}")
    most = dict.fromkeys(("members", "forecast_frames", "test.count", "test.frames"), 100_000)
    most |= {"sampler.steps": 10_000} | ({"system.size": 4096} if "size" in config.system else {})
    for name, bound in most.items():
        if isinstance(config[name], int) and config[name] > bound:
            raise InputError(f"{name} must be at most {bound}, not {config[name]}")
