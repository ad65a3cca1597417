"""Data assimilation in one forward pass.

  python -m experiments.main --config=configs/NAME.py[:VARIANT] [--mode=MODE] [--config.KEY=VALUE]
  preview-da --config=NAME[:VARIANT] ...
  preview-da --model=PATH_OR_NAME ...

Variants: hybrid, paper, smoke, and some of a config's own. docs/configuration.md lists the keys.
"""

import gc
import logging
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from absl import flags

from preview_da.errors import InputError, MissingWeightsError, PreviewError, Terminated

from .config import load_config, names
from .modes import FILES, MODES, runner

log = logging.getLogger("preview_da")
UNLOCKED = ("assimilate", "sample", "train")  # They write no results in the workdir, or lock it.


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, text in {
        "config": f"A config file, or one of: {', '.join(names())}.",
        "model": "A saved model, a workdir or a shipped name, in place of --config.",
        "workdir": "Where data, weights and results go. Default: runs/NAME[-VARIANT].",
        "initial_state": "assimilate, sample: the NetCDF file of the first frame.",
        "restart": "assimilate: the file that carries a run of cycles from one call to the next.",
        "table": "assimilate: a CSV file to write, with a row for each report.",
        "output": "assimilate, sample, verify: the NetCDF file to write. train: the model file.",
        "forcings": "assimilate, sample: the NetCDF file of a model's forcings.",
        "analysis": "verify: the NetCDF file to score.",
        "truth": "verify: the states, or withheld reports, to score it against.",
        "coordinator": "Joins a cluster: auto under Slurm or on TPUs, or else HOST:PORT.",
    }.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    text = (
        "assimilate: files of reports, joined by commas or with the flag again. train: past ones."
    )
    flags.DEFINE_multi_string("observations", None, text, flag_values=values)
    flags.DEFINE_enum("mode", "evaluate", MODES, "What to do.", flag_values=values)
    for name, text in {
        "skip": "verify: how many first frames to leave out.",
        "processes": "How many processes join HOST:PORT.",
        "process": "Which of them this is, from 0.",
    }.items():
        flags.DEFINE_integer(name, None, text, flag_values=values)
    flags.DEFINE_bool("help", False, "Show this text.", short_name="h", flag_values=values)
    return values


def _files(values: flags.FlagValues) -> dict[str, Any]:
    given = {name: values[name].value for each in FILES.values() for name in each}
    given = {name: value for name, value in given.items() if value}
    for name in given.keys() - set(FILES.get(values.mode, ())):
        raise InputError(f"--mode={values.mode} does not take --{name}")
    return given


def _run(argv: list[str], whole_process: bool) -> None:
    values = _define_flags()
    overrides = values(argv, known_only=True)[1:]
    if values.help:
        return print(__doc__, values.get_help(), sep="")
    files = _files(values)
    if values.mode == "verify":
        return runner("assimilation", "verify")(**files)
    if not (values.config or values.model):
        raise InputError(f"--config is missing: give a file, or one of {', '.join(names())}")
    name = (
        Path(values.model).stem.replace(":", "-")
        if values.model
        else load_config(values.config, overrides)[1]
    )

    if whole_process:
        gc.set_threshold(200_000)  # Importing and tracing make many objects, and little garbage.
    # JAX loads only now, so that --help and typos answer at once.
    from preview_da.io.files import local_path, locked

    from .job import Job
    from .process import set_up

    if whole_process:
        set_up(values.mode, values.coordinator, values.processes, values.process)
    usual = (
        values.model
        if values.model and Path(values.model, "weights").is_dir()
        else Path("runs", name)
    )
    job = Job(
        values.config or "", overrides, local_path(values.workdir or usual, "workdir"), values.model
    )
    job = job if values.mode in ("train", "simulate") else job.with_the_workdir_s_model()
    run = runner(job.config.experiment, values.mode)
    try:
        with nullcontext() if values.mode in UNLOCKED else locked(job.workdir / ".lock"):
            run(job, **files)
    except MissingWeightsError as error:
        usual = job.config.train.split(",")[:1] == [error.stage]
        remedy = "--mode=train" + f" --config.train={error.stage}" * (not usual)
        raise InputError(f"{error}. To make them, run:\n  {job.command} {remedy}") from error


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
