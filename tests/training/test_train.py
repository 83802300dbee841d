"""`train-models` and `export-engines`, on runs of a few steps."""

import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import sdk
from export.cli import app as export_app
from runtime.engines.pyramid.tokens import BATCH, SUMMARY_FEATURES
from runtime.engines.shipped import MODELS
from tests.clouds import cube, off_by, sphere, write_tile
from tests.runtime.test_pyramid_engine import OLD_ENGINE
from training.checkpoint import load_checkpoint
from training.cli import app as train_app
from training.data.sources import open_sources
from training.recipes import PRESETS, TASKS
from training.runs import open_run

TINY = ["--set", "batch=64", "--set", "clouds_per_round=2", "--set", "steps_per_round=3"]


def invoke(app, *arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def tiles(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    for seed in range(3):
        points, normals = cube(3000, seed)
        write_tile(folder / f"{seed}.laz", points, normals=normals)
    return folder


def test_a_stopped_run_resumes_to_the_same_weights(tiles, tmp_path):
    common = ["--data", tiles, "--steps", 5, *TINY]
    invoke(train_app, *common, "-o", tmp_path / "straight")
    invoke(train_app, *common, "-o", tmp_path / "resumed", "--minutes", 0)
    assert load_checkpoint(tmp_path / "resumed").progress.step == 1
    invoke(train_app, *common, "-o", tmp_path / "resumed")
    torch.testing.assert_close(
        *(load_checkpoint(tmp_path / name).weights for name in ("straight", "resumed")), atol=0, rtol=0
    )
    assert (tmp_path / "resumed/curves.png").exists()
    with pytest.raises(sdk.InputError, match="holds a run with seed 0"):
        invoke(train_app, *common, "-o", tmp_path / "resumed", "--seed", 1)


def test_training_lowers_the_error(tiles, tmp_path):
    invoke(train_app, "--data", tiles, "--steps", 120, *TINY, "--set", "steps_per_round=10", "-o", tmp_path / "run")
    curve = load_checkpoint(tmp_path / "run").progress.curve
    assert curve[-1]["all"] < 0.8 * curve[0]["all"]


def test_fine_tune_on_generated_shapes_then_export_then_run(tmp_path):
    invoke(train_app, "--start-from", "pyramid", "--steps", 3, *TINY, "-o", tmp_path / "run")
    record = json.loads(invoke(export_app, tmp_path / "run", "-o", tmp_path / "engines", "--json").stdout)
    assert record["parity"]["onnx-fp32"]["worst_degrees"] < 0.1
    points = sphere()
    assert off_by(sdk.NormalEstimator(tmp_path / "engines").estimate(points), points).mean() < 1
    assert b"site-packages" not in (tmp_path / "engines/pyramid/model.onnx").read_bytes()
    with pytest.raises(sdk.OutputError, match="already exists"):
        invoke(export_app, tmp_path / "run", "-o", tmp_path / "engines")


def test_two_runs_are_averaged_if_they_are_alike(tmp_path):
    stages = OLD_ENGINE.with_name("pyramid-version-2"), OLD_ENGINE
    mean = open_run(tmp_path, PRESETS["pyramid"], None, MODELS / "pyramid", stages[0]).weights["embed.weight"]
    one, other = (load_checkpoint(each).weights["embed.weight"].float() for each in (MODELS / "pyramid", stages[0]))
    assert not torch.equal(one, other)
    assert torch.equal(mean, (one + other) / 2)
    with pytest.raises(sdk.InputError, match="cannot be averaged"):
        open_run(tmp_path, PRESETS["pyramid"], None, *stages)


def test_pff_trains_and_exports_both_its_engines(tiles, tmp_path):
    invoke(
        train_app,
        "pff",
        "--data",
        tiles,
        "--start-from",
        "pff",
        "--steps",
        2,
        *TINY,
        "--set",
        "batch=4",
        "--set",
        "patch_points=64",
        "-o",
        tmp_path / "run",
    )
    invoke(export_app, tmp_path / "run", "-o", tmp_path / "engines")
    points = sphere(1500)
    for name in ("pff", "pff-dense"):
        assert (
            off_by(sdk.NormalEstimator(tmp_path / "engines" / name).estimate(points, range(40)), points[:40]).mean() < 8
        )


def test_an_angle_field_trains_on_a_frozen_network_resumes_and_exports(tiles, tmp_path):
    common = ["pff-refine", "--data", tiles, "--steps", 4, *TINY, "--set", "batch=16", "--set", "patch_points=64"]
    invoke(train_app, *common, "--set", "small_patches=[]", "-o", tmp_path / "straight")
    for stop in (["--minutes", 0], []):
        invoke(train_app, *common, "--set", "small_patches=[]", "-o", tmp_path / "resumed", *stop)
    straight, resumed, shipped = map(load_checkpoint, (tmp_path / "straight", tmp_path / "resumed", MODELS / "pff"))
    assert straight.fitted == resumed.fitted != shipped.fitted
    torch.testing.assert_close(*(each.network().trunk.state_dict() for each in (resumed, shipped)), atol=0, rtol=0)
    assert resumed.progress.calibration == shipped.progress.calibration
    assert resumed.progress.trunk["recipe"]["model"] == "pff"
    with pytest.raises(sdk.InputError, match="is a pyramid network, and pff-refine builds on pff"):
        invoke(train_app, *common, "--start-from", "pyramid", "-o", tmp_path / "other")
    printed = invoke(export_app, tmp_path / "resumed", "-o", tmp_path / "engines", "--json", "--no-tensorrt").stdout
    assert json.loads(printed.splitlines()[0])["parity"]["field-fp32"]["worst_degrees"] < 0.01
    assert load_checkpoint(tmp_path / "engines/pff").fitted == resumed.fitted


def test_the_pyramid_trains_and_infers_the_same_sums():
    torch.manual_seed(0)
    network = TASKS["pyramid"].network(PRESETS["pyramid"].network)
    inputs = torch.randn(1, 80, 16, BATCH), torch.randn(1, SUMMARY_FEATURES, 1, BATCH)
    training = network(*inputs)
    with torch.no_grad():
        torch.testing.assert_close(training, network(*inputs), atol=1e-5, rtol=1e-4)


def test_a_network_grown_from_a_smaller_one_starts_with_its_answers():
    small = load_checkpoint(OLD_ENGINE).network()
    large = TASKS["pyramid-large"].network(PRESETS["pyramid-large"].network)
    large.grow_from(small)
    torch.manual_seed(0)
    inputs = torch.randn(1, 80, 16, BATCH) / 2, torch.randn(1, SUMMARY_FEATURES, 1, BATCH) / 2
    with torch.no_grad():
        torch.testing.assert_close(large(*inputs), small(*inputs), atol=1e-3, rtol=1e-3)
    with pytest.raises(RuntimeError, match="does not fit"):
        small.grow_from(large)


def test_pcpnet_lists_keep_test_shapes_out_of_training(tmp_path):
    for size, name in enumerate(("trainingset_whitenoise", "validationset_whitenoise", "testset_no_noise"), 50):
        np.savetxt(tmp_path / f"shape{size}.xyz", sphere(size))
        np.savetxt(tmp_path / f"shape{size}.normals", sphere(size))
        (tmp_path / f"{name}.txt").write_text(f"shape{size}\n")
    sources, rng = open_sources(tmp_path, 0.5), np.random.default_rng(0)
    assert [{len(draw(rng)[1].points) for _ in range(9)} for draw in sources[:2]] == [{50}, {51}]


@pytest.mark.parametrize("setting", ["nonsense=1", "batch=many", "batch=0", "optimiser=sgd", "width=-3"])
def test_a_bad_setting_is_named(tmp_path, setting):
    with pytest.raises(sdk.InputError, match=setting.partition("=")[0]):
        invoke(train_app, "--set", setting, "-o", tmp_path / "run")


def test_a_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes(b"junk")
    with pytest.raises(sdk.InputError, match="damaged, or not a checkpoint"):
        load_checkpoint(tmp_path)
