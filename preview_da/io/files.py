"""Writing a file so that it is either whole or absent, and by one process alone."""

import fcntl
import glob
import io
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from preview_da.errors import InputError, StorageError
from preview_da.parallel import is_primary, on_any_host


def _sweep(path: Path) -> None:
    """Removes what killed runs left of their attempts to write `path`."""
    for stale in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        try:
            os.kill(int(stale.suffixes[-2][1:]), 0)
        except ProcessLookupError:
            stale.unlink(missing_ok=True)
        except PermissionError, ValueError:
            pass


@contextmanager
def atomic(path: Path, by_any_host: bool = False) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only if the block succeeds.

    Under `jax.distributed`, only the first process's file is kept, unless it is `by_any_host`.
    """
    if not (by_any_host or is_primary()):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, path.name)
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _sweep(path)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise StorageError(f"could not write {path}: {cause}. Earlier files are intact.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


class _Patient(io.FileIO):
    """Keeps the first failure to write for later, because HDF5 crashes if a write fails."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextmanager
def atomic_hdf5(path: Path, by_any_host: bool = False) -> Iterator[Any]:
    """As `atomic`, but yields an open file for h5netcdf to write."""
    with atomic(path, by_any_host) as partial, _Patient(partial, "w+") as file:
        try:
            yield file
        finally:
            if file.failure:
                raise file.failure


def write_text(path: Path, text: str) -> None:
    """As UTF-8, whole or not at all."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Whole or not at all."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def write_figure(path: Path, figure: Any) -> None:
    """A Matplotlib figure as PNG, whole or not at all."""
    with atomic(path) as partial:
        figure.savefig(partial, format="png", dpi=100)


def local_path(path: str | os.PathLike, role: str) -> Path:
    """Refuses an address such as gs://bucket, which would be taken for a folder named "gs:"."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", str(path)):
        raise InputError(f"the {role} {path} is not a local path: mount it, or copy the results")
    return Path(path)


def output_path(path: str | os.PathLike, inputs: Iterable[Path], role: str = "output") -> Path:
    """`path`, unless writing it would destroy one of `inputs` or a part of one."""
    path = local_path(path, role)
    if path.is_dir():
        raise InputError(f"the {role} {path} is a folder: name a file")
    for other in inputs:
        linked = path.exists() and other.exists() and path.samefile(other)
        if linked or path.resolve().is_relative_to(other.resolve()):
            raise InputError(f"the {role} {path} would overwrite {other}, which this run needs")
    return path


def _acquired(file: Any, path: Path) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except BlockingIOError, FileNotFoundError:
        return False


def _release(path: Path, made: list[Path]) -> None:
    with suppress(OSError):
        path.unlink()
        for folder in made:
            folder.rmdir()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other jobs out. The system frees the lock when its holder ends, even by `kill -9`.

    The first process of a cluster takes it, and all stop if it cannot. It leaves neither `path`
    nor an empty folder made for it.
    """
    with ExitStack() as held:
        refused = False
        if is_primary():
            made = [folder for folder in path.parents if not folder.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            refused = not _acquired(held.enter_context(path.open("a")), path)
            if not refused:
                held.callback(_release, path, made)
        if on_any_host(refused):
            raise InputError(f"another job holds {path}: wait for it, or write elsewhere")
        yield
