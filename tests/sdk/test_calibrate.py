"""`plumbscan calibrate`"""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import sdk
from sdk.calibrate import calibrate
from sdk.cli import app
from sdk.ugd import Ugd
from tests.clouds import hills, on_slope, slope, write_tile

WITHOUT_TORCH = "import sys; from sdk.cli import app; app(standalone_mode=False); assert 'torch' not in sys.modules"


def swept(seed, noise=0.001):
    """Scan lines, which sampled meshes never show."""
    grid = np.mgrid[:30, :200].reshape(2, -1).T * [0.15, 0.05]
    return on_slope(grid) + np.random.default_rng(seed).normal(0, noise, (len(grid), 3))


def test_a_calibrated_engine_knows_the_scans_and_still_sees_noise(tmp_path):
    (tmp_path / "clean").mkdir()
    for seed in range(2):
        write_tile(tmp_path / f"clean/{seed}.laz", swept(seed))
    arguments = ["calibrate", tmp_path / "clean", "-o", tmp_path / "ours", "--patches", "1200", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert [(each["patches"], each["error"]) for each in map(json.loads, done.stdout.splitlines())] == [(600, None)] * 2

    ours, shipped = Ugd(tmp_path / "ours"), Ugd()
    score = ours.score_cloud(swept(7), 128)
    assert score.value > shipped.score_cloud(swept(7), 128).value
    assert score.low > ours.score_cloud(swept(7, 0.01), 128).high
    assert ours.identity != shipped.identity
    assert ours.folder.manifest.calibration["mixture"]["scans"] == ["0.laz", "1.laz"]
    with pytest.raises(sdk.OutputError, match="already exists"):
        calibrate(shipped, tmp_path / "clean", tmp_path / "ours", patches=1200)


def test_a_tile_larger_than_the_budget_is_read_in_blocks(tmp_path):
    tile = write_tile(tmp_path / "t.las", hills(250_000))
    result = calibrate(Ugd(), tile, tmp_path / "ours", patches=1024, memory="100MB")
    assert 1024 <= result.patches[tile] <= 1030


def test_bad_scans_are_all_named_and_nothing_is_written(tmp_path):
    (tmp_path / "foreign.laz").write_text("hello")
    withheld = write_tile(tmp_path / "withheld.laz", slope(), withheld=1)
    inputs = [write_tile(tmp_path / "good.laz", slope(200)), tmp_path / "foreign.laz", withheld]
    done = CliRunner().invoke(app, ["calibrate", *map(str, inputs), "-o", str(tmp_path / "ours"), "--json"])
    errors = [json.loads(line)["error"] for line in done.stdout.splitlines()]
    assert isinstance(done.exception, sdk.InputError)
    assert errors[0].startswith("no engine was written")
    assert "not a LAS or LAZ file" in errors[1]
    assert "withheld.laz has too few distinct points" in errors[2]
    assert not list(tmp_path.glob("ours/*"))


def test_too_small_a_scan_is_refused(tmp_path):
    with pytest.raises(sdk.InputError, match=r"t\.laz: 100 patches are too few"):
        calibrate(Ugd(), write_tile(tmp_path / "t.laz", slope(800)), tmp_path / "ours", patches=2000)
