"""Makes the shipped model `atlantic`, and the year of data that goes with it.

python -m examples.atlantic RECORD [WORKDIR]

RECORD holds daily sea-level pressure `slp` for 2001 to 2009, over 30° to 70° N and 70° W to 10° E,
from NCEP/NCAR Reanalysis 1. The model never sees 2009.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import preview_da

PACKAGE = Path(preview_da.__file__).parent
STATIONS, NOISE_HPA = 30, 1.0


def stations(year: xr.Dataset) -> pd.DataFrame:
    """Made-up barometers, which read the reanalysis at random cells with noise."""
    rng, cells = np.random.default_rng(2009), year.slp.stack(station=("lat", "lon"))
    table = cells[:, rng.choice(cells.sizes["station"], STATIONS, False)].to_series().reset_index()
    pressure = table.pop("slp") / 100 + rng.normal(0, NOISE_HPA, len(table))
    return table.assign(**{"slp (hPa)": pressure.round(1), "std": NOISE_HPA})


def main(path: str, workdir: str | None = None) -> None:
    record = xr.load_dataset(path)
    year = record.sel(time="2009")
    packing = {
        key: year.slp.encoding[key] for key in ("dtype", "scale_factor", "add_offset", "_FillValue")
    }
    year.drop_encoding().to_netcdf(
        PACKAGE / "data/atlantic_2009.nc",
        engine="h5netcdf",
        encoding={"slp": packing | {"zlib": True}},
    )
    stations(year).to_csv(PACKAGE / "data/atlantic_stations_2009.csv", index=False)
    model = preview_da.train(record.sel(time=slice("2008")), workdir)
    model.save(PACKAGE / "weights/atlantic.npz")


if __name__ == "__main__":
    main(*sys.argv[1:])
