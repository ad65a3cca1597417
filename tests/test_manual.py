"""The manual's own commands and code, on the data that the package holds."""

import re
import shlex
from pathlib import Path

import pytest
import xarray as xr

ROOT = Path(__file__).parents[1]


def test_the_tutorial_ends_in_a_verified_analysis(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names := {})
    scores, record, truth = (names[name] for name in ("scores", "record", "truth"))
    climatology = float(((truth.slp - record.slp.mean("time")) ** 2).mean()) ** 0.5
    assert scores.slp.sel(score="rmse") < 0.45 * climatology
    assert 0.6 < scores.slp.sel(score="spread_skill") < 1.3
    assert names["forecast"].slp.sizes["member"] == 16 and Path("map.png").exists()


def test_the_readme_s_storm(cli):
    Path("preview_da").symlink_to(ROOT / "preview_da")
    command = re.search(
        r"preview-da (--model=atlantic.*)", (ROOT / "README.md").read_text("utf-8")
    )[1]
    status, printed = cli(*shlex.split(command))
    assert status == 0 and Path("storm.png").exists(), printed
    truth = "--truth=preview_da/data/atlantic_2009.nc"
    assert (
        cli("--mode=verify", "--analysis=storm.nc", truth, "--skip=8", "--output=scores.nc")[0] == 0
    )
    scores = xr.load_dataset("scores.nc").slp.to_series()
    assert scores.rmse < 270 and scores.spread_skill == pytest.approx(1, abs=0.15)
