"""Data assimilation in one forward pass.

  python -m experiments.main --config=configs/NAME.py[:VARIANT] [--mode=MODE] [--config.KEY=VALUE]
  preview-da --config=NAME[:VARIANT] ...

Variants: hybrid, paper, smoke. docs/configuration.md lists the keys.
"""

import importlib
import logging
import sys
from pathlib import Path

from absl import flags

from preview_da.errors import InputError, PreviewError

from .config import load_config, names

MODES = ("evaluate", "simulate", "train", "assimilate", "sample", "tune", "benchmark")
log = logging.getLogger("preview_da")


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, text in {
        "config": f"A config file, or one of: {', '.join(names())}.",
        "workdir": "Where data, weights and results go. Default: runs/NAME[-VARIANT].",
        "observations": "assimilate: the observations, as NetCDF or a CSV station table.",
        "initial_state": "assimilate, sample: the NetCDF file of the first frame.",
        "restart": "assimilate: the file that carries a run of cycles from one call to the next.",
        "output": "assimilate, sample: the NetCDF file to write.",
    }.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    flags.DEFINE_enum("mode", "evaluate", MODES, "What to do.", flag_values=values)
    flags.DEFINE_bool("help", False, "Show this text.", short_name="h", flag_values=values)
    return values


def _run(argv: list[str]) -> None:
    values = _define_flags()
    overrides = values(argv, known_only=True)[1:]
    if values.help:
        print(__doc__, values.get_help(), sep="")
        return
    if not values.config:
        raise InputError(f"--config is missing: give a file, or one of {', '.join(names())}")
    config, name = load_config(values.config, overrides)
    files = {
        key: values[key].value for key in ("observations", "initial_state", "output", "restart")
    }
    allowed = {"assimilate": set(files), "sample": {"initial_state", "output"}}.get(values.mode, ())
    for key, value in files.items():
        if value and key not in allowed:
            raise InputError(f"--mode={values.mode} does not take --{key}")

    from .job import Job  # JAX loads only now, so that --help and typos answer at once.

    job = Job(config, Path(values.workdir or Path("runs", name)), values.config, overrides)
    mode = importlib.import_module(f".{values.mode}", __package__)
    mode.run(job, **{key: Path(value) for key, value in files.items() if value})


def main(argv: list[str] | None = None) -> int:
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        _run(argv or sys.argv)
    except (PreviewError, flags.Error, OSError) as error:
        log.error("error: %s", error)
        return 1
    except KeyboardInterrupt:
        log.error("interrupted: the same command resumes")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
