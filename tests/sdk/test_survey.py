"""Many tiles."""

import os
import signal
from dataclasses import replace
from functools import partial

import laspy
import numpy as np
import pytest

import sdk
from samples.roughness_job import Roughness
from sdk.tiles import Tile, ledger, run_array, run_tiles
from sdk.tiles.cloud import ArrayCloud
from tests.clouds import SURVEY, cube, hills, normals_in, share_alike, write_tile
from tests.io.las_tiles import patch

GROUND = np.round(hills(60_000, size=80), 3)
QUARTER = (GROUND[:, 0] > 40) + 2 * (GROUND[:, 1] > 40)
CRS, FLOWN = "EPSG:2154", 3e8


@pytest.fixture
def tiles(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    for number in range(4):
        write_tile(
            folder / f"{number}.laz",
            GROUND[number == QUARTER] + SURVEY,
            crs=CRS,
            offsets=SURVEY,
            gps_time=FLOWN + number,
        )
    return folder


@pytest.fixture(scope="module")
def plane():
    return sdk.NormalEstimator("plane")


def neighbours(results):
    return {each.input.name: sorted(path.name for path in each.neighbours) for each in results}


@pytest.mark.parametrize("engine", ["pyramid", "plane"])
def test_tiles_have_no_seams_whatever_their_headers_say(engine, tiles, tmp_path):
    patch(tiles / "0.laz", 179, "6d", 1, 0, 1, 0, 1, 0)
    estimator = sdk.NormalEstimator(engine)
    results = estimator.run_many(tiles, tmp_path / "out")
    merged = estimator.estimate(np.concatenate([laspy.read(each.input).xyz for each in results]))
    assert share_alike(np.concatenate([normals_in(each.output) for each in results]), merged) > 0.999
    assert neighbours(results)["0.laz"] == ["1.laz", "2.laz", "3.laz"]
    assert (
        sorted(path.suffix for path in (tmp_path / "out").rglob("*.*") if path.is_file())
        == [".json"] * 4 + [".laz"] * 4
    )


@pytest.mark.parametrize(
    ("points", "options"),
    [
        (GROUND[QUARTER == 1] + [40, 0, 0], {"crs": "EPSG:32631", "gps_time": FLOWN}),
        (GROUND[QUARTER == 1] + [0, 0, 0.3], {"crs": CRS, "gps_time": FLOWN + 5000}),
        (GROUND[QUARTER == 1] + [55, 0, 0], {"crs": CRS, "gps_time": FLOWN}),
    ],
    ids=["another CRS", "the same ground again", "a separate object"],
)
def test_files_that_merely_share_coordinates_are_not_mixed_in(plane, tiles, tmp_path, points, options):
    write_tile(tiles / "other.laz", points + SURVEY, **options)
    found = neighbours(plane.run_many(tiles, tmp_path / "out"))
    assert all(found[f"{n}.laz"] == [f"{other}.laz" for other in range(4) if other != n] for n in range(4))


def test_without_a_crs_tiles_are_neighbours_but_objects_around_one_origin_are_not(plane, tmp_path):
    turns = np.arange(300.0)
    clouds = {"tiles/west": GROUND[QUARTER == 0], "tiles/east": GROUND[QUARTER == 1]}
    clouds |= {
        "objects/large": cube(5000)[0],
        "objects/ring": 40 * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns]),
        "objects/dot": np.array([[9.0, 9, 0]]),
    }
    for name, points in clouds.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savetxt(tmp_path / f"{name}.xyz", points)
    assert neighbours(plane.run_many(tmp_path / "tiles", tmp_path / "a")) == {
        "east.xyz": ["west.xyz"],
        "west.xyz": ["east.xyz"],
    }
    dot, *others = plane.run_many(tmp_path / "objects", tmp_path / "b")
    assert dot.invalid == 1
    assert not any(neighbours([dot, *others]).values())


def test_a_bad_tile_is_named_and_a_rerun_does_only_what_changed(plane, tiles):
    write_tile(tiles / "far.laz", GROUND[:500] + SURVEY + 5000, crs=CRS)
    (tiles / "bad.laz").write_bytes((tiles / "0.laz").read_bytes()[:5000])

    def outcomes(**options):
        results = plane.run_many(tiles, tiles, **options)
        return ["failed" if each.error else "skipped" if each.skipped else "written" for each in results], results

    first, results = outcomes()
    assert first == ["written"] * 4 + ["failed", "written"]
    assert "bad.laz" in results[4].error
    assert outcomes()[0] == ["skipped"] * 4 + ["failed", "skipped"]

    write_tile(tiles / "3.laz", GROUND[QUARTER == 3] + SURVEY + [0, 0, 0.1], crs=CRS, gps_time=FLOWN)
    assert outcomes()[0] == ["failed"] * 5 + ["skipped"]
    assert outcomes(overwrite=True)[0] == ["written"] * 4 + ["failed", "skipped"]
    assert outcomes(overwrite=True, fields="curvature")[0] == ["written"] * 4 + ["failed", "written"]


def mark_as_begun(output):
    path = ledger.entry_path(output)
    ledger.write_entry(path, replace(ledger.read_entry(path), written=None, result=None))


def test_a_rerun_finishes_after_a_kill_and_trusts_no_foreign_file(plane, tiles, tmp_path):
    outputs = [each.output for each in plane.run_many(tiles, tmp_path / "out")]
    expected = [path.read_bytes() for path in outputs]
    for path in outputs[:3]:
        mark_as_begun(path)
    outputs[1].unlink()
    outputs[2].write_bytes(expected[3])
    results = plane.run_many(tiles, tmp_path / "out")
    assert [bool(each.error) for each in results] == [False, False, True, False]
    assert [path.read_bytes() for path in outputs] == [*expected[:2], expected[3], expected[3]]
    results = plane.run_many(tiles, tmp_path / "out", overwrite=True)
    assert [each.skipped for each in results] == [True, True, False, True]
    assert [path.read_bytes() for path in outputs] == expected


def test_a_record_of_the_first_release_is_read(tmp_path):
    path = tmp_path / "entry.json"
    stored = (
        '"measured": "a", "footprint": null, "job": "b", "replaces": null, "written": [5, 6], "result": {"points": 7}'
    )
    path.write_text(f'{{{stored}, "format_version": 1}}')
    assert ledger.read_entry(path) == ledger.Entry(measured="a", job="b", written=[5, 6], result={"points": 7})


def test_tiles_that_adjoin_are_neighbours_whenever_they_were_flown(plane, tiles, tmp_path):
    write_tile(tiles / "later.laz", GROUND[QUARTER == 1] + [40, 0, 0] + SURVEY, crs=CRS, gps_time=FLOWN + 4e7)
    assert neighbours(plane.run_many(tiles, tmp_path / "out"))["later.laz"] == ["1.laz", "3.laz"]


def test_subfolders_keep_their_structure_and_jobs_chain(plane, tiles):
    for name, folder in (("1.laz", "east"), ("3.laz", "east/north")):
        (tiles / folder).mkdir()
        (tiles / name).rename(tiles / folder / "0.laz")
    (tiles / "east/again").symlink_to(tiles)
    for _ in range(2):  # the second run must not take up the first one's outputs
        results = plane.run_many(tiles, tiles / "out")
        outputs = [each.output.relative_to(tiles / "out").as_posix() for each in results]
        assert outputs == ["0.normals.laz", "2.normals.laz", "east/0.normals.laz", "east/north/0.normals.laz"]
        assert all(len(each.neighbours) == 3 for each in results)
    chained = sdk.Denoiser("plane", strength=0).run_many(tiles / "out")
    assert [each.output.name for each in chained] == [f"{name}.normals.denoised.laz" for name in "0200"]
    assert all(normals_in(each.output).any() for each in chained)  # nothing moved, so they still hold


def test_denoised_tiles_match_their_merged_cloud_and_resume(tmp_path):
    noisy = np.round(GROUND + np.random.default_rng(0).normal(0, 0.03, GROUND.shape), 3) + SURVEY
    (tmp_path / "tiles").mkdir()
    for number in range(4):
        write_tile(tmp_path / f"tiles/{number}.las", noisy[number == QUARTER], crs=CRS, offsets=SURVEY)
    merged = write_tile(tmp_path / "all.las", noisy[np.argsort(QUARTER, kind="stable")], crs=CRS, offsets=SURVEY)
    denoiser = sdk.Denoiser()
    whole = denoiser.run(merged)
    results = denoiser.run_many(tmp_path / "tiles", tmp_path / "out")
    apart = np.concatenate([laspy.read(each.output).xyz for each in results]) - laspy.read(whole.output).xyz
    assert whole.moved > 40_000 and {each.strength for each in results} == {whole.strength}
    assert np.mean(np.abs(apart).max(1) < 0.0015) > 0.999

    expected = results[2].output.read_bytes()
    results[2].output.unlink()
    again = denoiser.run_many(tmp_path / "tiles", tmp_path / "out")
    assert [each.skipped for each in again] == [True, True, False, True]
    assert again[2].output.read_bytes() == expected and again[0].moved == results[0].moved


def test_a_new_job_gets_files_halos_and_reruns(tiles, tmp_path):
    results = run_tiles(Roughness(), tiles, tmp_path / "out")
    clouds = [laspy.read(each.output) for each in results]
    merged = run_array(Roughness(), Tile(ArrayCloud(np.concatenate([each.xyz for each in clouds]))))["roughness"]
    assert merged.any()
    assert np.mean(np.abs(np.concatenate([each["Roughness"] for each in clouds]) - merged) < 1e-6) > 0.999
    assert all(each.skipped for each in run_tiles(Roughness(), tiles, tmp_path / "out"))


def test_two_inputs_of_one_name_do_not_share_an_output(plane, tiles, tmp_path):
    results = plane.run_many([tiles / "0.laz", write_tile(tmp_path / "0.laz", GROUND[:100])], tmp_path / "out", True)
    assert (results[0].error, len(normals_in(results[0].output))) == (None, (QUARTER == 0).sum())
    assert "would both be written" in results[1].error


def test_a_cluster_writes_the_same_bytes_although_a_worker_dies(tiles, tmp_path):
    from distributed import Client, LocalCluster

    estimator, out, killed = sdk.NormalEstimator(), tmp_path / "cluster", []
    for number in range(1, 4):  # the four that adjoin are one task, and more must be left to kill
        write_tile(tiles / f"far{number}.laz", GROUND[QUARTER == 0] + SURVEY + 1000 * number, crs=CRS)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(os.getpid)

        def kill_a_busy_worker(stage, done, total):
            if stage == "tiles" and done == 1:
                busy = [address for address, tasks in client.processing().items() if tasks]
                killed.append(next(iter(busy or workers)))
                os.kill(workers[killed[0]], signal.SIGKILL)

        results = estimator.run_many(tiles, out, client=client, progress=kill_a_busy_worker)
        others = [
            partial(sdk.Denoiser("plane", strength=1).run_many, tiles),
            partial(run_tiles, Roughness(), tiles),
        ]
        on_the_cluster = [run(out, client=client) for run in others]
    assert killed
    for run, theirs in zip(others, on_the_cluster, strict=True):
        ours = run(tmp_path / "local")
        assert [each.output.read_bytes() for each in theirs] == [each.output.read_bytes() for each in ours]
    local = estimator.run_many(tiles, tmp_path / "local")
    assert [each.output.read_bytes() for each in results] == [each.output.read_bytes() for each in local]
