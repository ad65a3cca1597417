"""Where a model's system and its trajectories come from: a simulator, a record or a saved model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from preview_da.errors import InputError
from preview_da.io.datasets import DataSet, Span, open_dataset
from preview_da.io.trajectories import SPLITS, load_trajectories, simulate
from preview_da.io.weights import WeightFile, digest, fingerprint
from preview_da.parallel import is_primary
from preview_da.settings.training import Data, Split
from preview_da.systems.base import Domain, System, no_features
from preview_da.systems.named import is_built_in, make_system
from preview_da.transitions import rollout

PROBE_FRAMES = 3  # Of a user's simulator, by which an edit to it is noticed.
PROBE_TOLERANCE = 1e-4  # Of the probe's size: more than rounding, and less than an edit.


def behaves_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two results of a user's code differ by no more than another machine's rounding."""
    if a.shape != b.shape:
        return False
    return bool(np.allclose(a, b, 0, PROBE_TOLERANCE * np.nanstd(a), equal_nan=True))


def mark(path: Path) -> str:
    """Recognises a path without revealing it."""
    return fingerprint(str(path.resolve()))


class Request(NamedTuple):
    """A split's trajectories, to be kept in `folder` under the `edition` of their source.

    A simulator makes `size` of them from `seed`, by default as its `Data` says.
    """

    split: str
    folder: Path | None = None
    edition: str = ""
    progress: bool = False
    size: Split | None = None
    seed: int | None = None


class Source:
    """`identity` holds the `system` and `data` under which its weights are filed.

    `paths` are the files that it reads. A model file may be shared, so it has only their `marks`.
    """

    system: System
    identity: dict[str, Any]
    paths: tuple[Path, ...] = ()
    marks: Sequence[str] = ()

    def trajectories(self, request: Request) -> list:
        """Arrays `[time, *grid, field]`, or objects that read them when sliced."""
        raise NotImplementedError

    def starts(self, split: str) -> list[float] | None:
        """The time of each trajectory's first frame, if they have times of their own."""
        return None

    def spans(self, *splits: str) -> list[Span]:
        """The unbroken stretches of a record's `splits`, or of all."""
        raise InputError("this needs a record, and the model is of a simulation")

    def evidence(self) -> dict[str, np.ndarray] | None:
        """Numbers that change with any edit to it, or None if `identity` says all."""
        return None

    def described(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arrays and the notes from which `Described` rebuilds it."""
        system = self.system
        arrays = {"static": system.static, "valid": system.valid, "evidence": self.evidence()}
        code = [name for name in ("solver", "velocity") if getattr(system, name)]
        notes = {"domain": asdict(system.domain), "fixed_mean": system.fixed_mean}
        notes |= {"code": code + ["features"] * (system.features is not no_features)}
        notes |= {"paths": [str(path.resolve()) for path in self.paths]}
        return arrays, notes | {"marks": [mark(path) for path in self.paths]}


@dataclass
class Simulation(Source):
    """The system `make_system(**settings)`, and how much of it to simulate for training.

    `settings` holds a `name`, such as "kolmogorov" or "my_module:my_function", and its arguments.
    """

    settings: Mapping[str, Any]
    data: Data = field(default_factory=Data)

    @cached_property
    def system(self) -> System:  # type: ignore[override]
        return make_system(**self.settings)

    @cached_property
    def identity(self) -> dict[str, Any]:  # type: ignore[override]
        return {"system": dict(self.settings), "data": self.data.to_dict()}

    def evidence(self) -> dict[str, np.ndarray] | None:
        return None if is_built_in(self.settings["name"]) else {"probe": self._probe}

    @cached_property
    def _probe(self) -> np.ndarray:
        """What the user's functions make of one state, each in units of its own size."""
        system, simulator, key = self.system, self.system.simulator, jax.random.key(0)
        if simulator is None:
            return np.zeros(1)
        with jax.default_matmul_precision("highest"):
            fine = rollout(key, simulator.transition, simulator.initial(key), PROBE_FRAMES)
            x = simulator.coarsen(jax.tree.map(lambda frames: frames[-1], fine))
            functions = (f for f in (system.features, system.solver, system.velocity) if f)
            parts: list[Any] = [
                x,
                *(f(x) for f in functions),
                system.static_channels,
                simulator.spin_up,
            ]
        parts = [np.ravel(part).astype("float64") for part in parts if np.size(part)]
        sizes = [np.abs(part).max() or 1.0 for part in parts]
        return np.concatenate([np.log(sizes), *map(np.divide, parts, sizes, strict=True)])

    def files(self, request: Request) -> list[Path]:
        """Simulates those trajectories that `request.folder` lacks, and gives the paths of all."""
        assert request.folder is not None
        size = request.size or getattr(self.data, request.split)
        seed = self.data.seed if request.seed is None else request.seed
        name = fingerprint([dict(self.settings), seed, size.frames]) + request.edition

        def progress(results: Iterable, total: int) -> Iterable:
            label, hidden = (
                f"simulating {request.split} data",
                not (request.progress and is_primary()),
            )
            return tqdm(results, label, total, unit="trajectory", disable=hidden)

        folder = request.folder / name
        return simulate(folder, self.system, request.split, size.count, size.frames, seed, progress)

    def trajectories(self, request: Request) -> list:
        if request.folder:
            return load_trajectories(self.files(request), self.system)
        with TemporaryDirectory() as folder:
            return [x[:] for x in self.trajectories(request._replace(folder=Path(folder)))]


@dataclass
class Record(Source):
    """A user's own `data`: a Dataset, a path, or several. See `io.datasets.open_dataset`."""

    data: Any
    periodic: str = "auto"
    snapshots: bool = False
    forcings: Sequence[str] = ()
    static: Sequence[str] = ()

    @cached_property
    def dataset(self) -> DataSet:
        """It is opened when first needed."""
        return open_dataset(
            self.data, self.periodic, self.snapshots, tuple(self.forcings), tuple(self.static)
        )

    @cached_property
    def system(self) -> System:  # type: ignore[override]
        return self.dataset.system

    @cached_property
    def identity(self) -> dict[str, Any]:  # type: ignore[override]
        roles = {"forcings": ",".join(self.forcings), "static": ",".join(self.static)}
        system = {"periodic": self.periodic} | {
            role: names for role, names in roles.items() if names
        }
        return {"system": system, "data": {"content": self.dataset.digest}}

    @cached_property
    def paths(self) -> tuple[Path, ...]:  # type: ignore[override]
        return tuple(self.dataset.paths)

    def evidence(self) -> dict[str, np.ndarray]:
        return {"checksum": np.frombuffer(self.dataset.checksum.encode(), "uint8")}

    def described(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays, notes = super().described()
        return arrays, notes | {"snapshots": self.snapshots}

    def trajectories(self, request: Request) -> list:
        return self.dataset.splits[request.split]

    def starts(self, split: str) -> list[float]:
        return self.dataset.starts[split]

    def spans(self, *splits: str) -> list[Span]:
        return self.dataset.spans(splits or SPLITS)

    @classmethod
    def described_by(cls, data: Any, system: Mapping[str, str], snapshots: bool) -> Record:
        """From the `system` of an identity or a config, whose names are joined by commas."""
        roles = (
            tuple(filter(None, system.get(role, "").split(","))) for role in ("forcings", "static")
        )
        return cls(data, system["periodic"], snapshots, *roles)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


class Described(Source):
    """A source as a weight file of the kind "system" describes it. No code that it names is run."""

    def __init__(self, file: WeightFile) -> None:
        self.file, notes, arrays = file, file.record, file.arrays()
        self.identity, self.paths = notes["settings"], tuple(map(Path, notes["paths"]))
        self.marks = notes["marks"]
        if notes["code"]:
            raise InputError(
                f"this model needs the {' and '.join(notes['code'])} of the system "
                f"{self.identity['system']['name']}: give that system too, as its config does"
            )
        self.system = System(
            Domain(**{name: _tuples(value) for name, value in notes["domain"].items()}),
            static=arrays.get("static"),
            valid=arrays.get("valid"),
            fixed_mean=notes["fixed_mean"],
        )

    @cached_property
    def _record(self) -> Record:
        if self.paths and all(path.exists() for path in self.paths):
            snapshots = self.file.record["snapshots"]
            record = Record.described_by(list(self.paths), self.identity["system"], snapshots)
            if _is_edition(record, self.file):
                return record
        raise InputError("this needs the data that trained the model, which is gone or has changed")

    def trajectories(self, request: Request) -> list:
        return self._record.trajectories(request)

    def starts(self, split: str) -> list[float]:
        return self._record.starts(split)

    def spans(self, *splits: str) -> list[Span]:
        return self._record.spans(*splits)


def _is_edition(source: Source, file: WeightFile) -> bool:
    stored, evidence = file.arrays(), source.evidence() or {}
    return all(behaves_alike(stored[f"evidence/{name}"], x) for name, x in evidence.items())


def identify(source: Source, descriptions: Iterable[WeightFile]) -> dict[str, Any]:
    """`source.identity`, with an `edition` if it was edited since it was first described."""
    identity, evidence = source.identity, source.evidence()
    if evidence is None:
        return identity
    editions = [
        file
        for file in descriptions
        if all(text.startswith("data.edition ") for text in file.differences(identity))
    ]
    for file in editions:
        if _is_edition(source, file):
            return file.record["settings"]
    return (
        identity | {"data": identity["data"] | {"edition": digest(evidence)}}
        if editions
        else identity
    )
