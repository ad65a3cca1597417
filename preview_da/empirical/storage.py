"""An empirical forecaster to and from a weight file."""

from typing import Any

from preview_da.empirical.forecaster import Empirical, Widths
from preview_da.empirical.modes import Local, ModeCovariance, Modes
from preview_da.empirical.normals import Normals
from preview_da.empirical.stencil import Stencil
from preview_da.empirical.teleconnections import Teleconnections
from preview_da.empirical.timeline import Timeline
from preview_da.io.weights import WeightFile
from preview_da.systems.base import System
from preview_da.zonal.waves import Waves, Zonal

NORMALS, COVARIANCES = ("normals", "forcing_normals"), ("anomalies", "errors", "drift")


def static_fields(model: Empirical) -> dict[str, Any]:
    """What its arrays do not say, for the file's record."""
    normals = {name: getattr(model, name) for name in NORMALS}
    return {"harmonics": {name: [x.daily, x.yearly] for name, x in normals.items() if x}}


def _zonal(parts: dict[str, Any], system: System) -> Zonal:
    def blocks(numbered: dict[str, Any]) -> list[Any]:
        return [numbered[str(m)] for m in range(len(numbered))]

    domain, basis = system.domain, parts.pop("basis")
    local = Local(**parts.pop("local"), periodic=domain.periodic)
    basis |= {"patterns": blocks(basis["patterns"]), "axis": domain.dims.index(domain.longitude)}
    return Zonal(Waves(**basis), **{name: blocks(x) for name, x in parts.items()}, local=local)


def load_empirical(file: WeightFile, system: System) -> Empirical:
    """From a weight file of the kind "empirical" or "held_out"."""
    parts, settings = file.nested(), file.record["settings"]["forecaster"]["empirical"]
    for name, (daily, yearly) in file.record["harmonics"].items():
        parts[name] = Normals(**parts[name], daily=daily, yearly=yearly)
    for name in COVARIANCES:
        local = Local(**parts[name]["local"], periodic=system.domain.periodic)
        parts[name] = ModeCovariance(parts[name]["roots"], local)
    far = parts["teleconnections"]
    parts["teleconnections"] = Teleconnections(Modes(**far["leading"]), far["patterns"])
    parts |= {"basis": Modes(**parts["basis"]), "stencil": Stencil(**parts["stencil"])}
    parts["timeline"] = Timeline(**parts["timeline"])
    if "zonal" in parts:
        parts["zonal"] = _zonal(parts["zonal"], system)
    widths = Widths(tuple(settings["widths"]), tuple(settings["amplitude_widths"]))
    return Empirical(**parts, system=system, widths=widths)
