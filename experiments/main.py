"""Data assimilation in one forward pass.

  python -m experiments.main --config=configs/NAME.py[:VARIANT] [--mode=MODE] [--config.KEY=VALUE]
  preview-da --config=NAME[:VARIANT] ...

Variants: hybrid, paper, smoke, and some of a config's own. docs/configuration.md lists the keys.
"""

import gc
import logging
import sys
from contextlib import nullcontext
from pathlib import Path

from absl import flags

from preview_da.errors import InputError, PreviewError, Terminated

from .config import load_config, names
from .modes import MODES, runner

log = logging.getLogger("preview_da")


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, text in {
        "config": f"A config file, or one of: {', '.join(names())}.",
        "workdir": "Where data, weights and results go. Default: runs/NAME[-VARIANT].",
        "observations": "assimilate: the observations, as NetCDF or CSV.",
        "initial_state": "assimilate, sample: the NetCDF file of the first frame.",
        "restart": "assimilate: the file that carries a run of cycles from one call to the next.",
        "output": "assimilate, sample: the NetCDF file to write.",
        "coordinator": "Joins a cluster: auto under Slurm or on TPUs, or else HOST:PORT.",
    }.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    flags.DEFINE_enum("mode", "evaluate", MODES, "What to do.", flag_values=values)
    flags.DEFINE_integer(
        "processes", None, "How many processes join HOST:PORT.", flag_values=values
    )
    flags.DEFINE_integer("process", None, "Which of them this is, from 0.", flag_values=values)
    flags.DEFINE_bool("help", False, "Show this text.", short_name="h", flag_values=values)
    return values


def _run(argv: list[str], whole_process: bool) -> None:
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

    if whole_process:
        gc.set_threshold(200_000)  # Importing and tracing make many objects, and little garbage.
    # JAX loads only now, so that --help and typos answer at once.
    from preview_da.io.files import locked

    from .job import Job
    from .process import set_up

    if whole_process:
        set_up(values.mode, values.coordinator, values.processes, values.process)
    job = Job(config, Path(values.workdir or Path("runs", name)), values.config, overrides)
    run = runner(config.experiment, values.mode)
    with nullcontext() if allowed else locked(job.workdir / ".lock"):
        run(job, **{key: Path(value) for key, value in files.items() if value})


def main(argv: list[str] | None = None) -> int:
    """Given `argv`, it runs inside your program, and leaves JAX's settings and signals alone."""
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(log.level or logging.INFO)
    try:
        _run(argv or sys.argv, whole_process=argv is None)
    except (PreviewError, flags.Error, OSError) as error:
        log.error("error: %s", error)
        return 1
    except MemoryError as error:
        log.error("error: out of memory (%s)", error)
        return 1
    except KeyboardInterrupt as signal:
        log.error("interrupted: the same command resumes")
        return 143 if isinstance(signal, Terminated) else 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
