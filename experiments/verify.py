"""--mode=verify: the scores of an analysis against the truth."""

from pathlib import Path

from preview_da.io.files import atomic_hdf5, output_path
from preview_da.io.writing import STAMP
from preview_da.model.verification import verify

from .modes import required
from .printing import formatted


def run(
    analysis: str | None = None, truth: str | None = None, output: str | None = None, skip: int = 0
) -> None:
    """The figure goes beside `output`, or else beside the analysis."""
    required(analysis=analysis, truth=truth)
    inputs = [Path(str(analysis)), Path(str(truth))]
    path = None if output is None else output_path(output, inputs)
    figure = (
        path.with_suffix(".png") if path else inputs[0].with_name(f"{inputs[0].stem}-errors.png")
    )
    scores = verify(analysis, truth, skip=skip, figure=figure)
    if path:
        with atomic_hdf5(path) as partial:
            scores.assign_attrs(STAMP).to_netcdf(partial, engine="h5netcdf")
    rows = [
        {"field": name, "units": x.attrs.get("units", "")} | x.dropna("score").to_pandas().to_dict()
        for name, x in scores.items()
    ]
    drawn = f", and drew {figure}" if "figure" in scores.encoding else ""
    print(f"{formatted(rows)}\n\nScored {scores.frames} frames{drawn}")
