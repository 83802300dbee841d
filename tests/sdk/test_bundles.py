"""Small tiles that are worked on together."""

import laspy
import numpy as np
import pytest

import sdk
from runtime.errors import InputError
from sdk.normals.job import NormalsJob
from sdk.tiles import bundles
from sdk.tiles.footprint import Footprint
from tests.clouds import SURVEY, hills, normals_in, share_alike, write_tile

GROUND = np.round(hills(36_000, size=60), 3)


@pytest.fixture
def tiles(tmp_path):
    """Six by six, each far smaller than the engine's halo."""
    (folder := tmp_path / "tiles").mkdir()
    numbers = (GROUND[:, :2] // 10).clip(0, 5).astype(int) @ [6, 1]
    for number in range(36):
        write_tile(folder / f"{number:02}.laz", GROUND[numbers == number] + SURVEY, crs="EPSG:2154", offsets=SURVEY)
    return folder


def test_tiles_far_smaller_than_the_halo_give_the_normals_of_their_merged_cloud(tiles, tmp_path):
    estimator = sdk.NormalEstimator()
    results = estimator.run_many(tiles, tmp_path / "out")
    merged = estimator.estimate(np.concatenate([laspy.read(each.input).xyz for each in results]))
    assert share_alike(np.concatenate([normals_in(each.output) for each in results]), merged) > 0.999
    assert {(each.engine, each.points == laspy.read(each.input).header.point_count) for each in results} == {
        ("pyramid", True)
    }


def test_a_lost_output_is_made_again_with_the_same_bytes_and_no_other_is_touched(tiles, tmp_path):
    estimator = sdk.NormalEstimator()
    lost = estimator.run_many(tiles, tmp_path / "out")[14].output
    content = lost.read_bytes()
    lost.unlink()
    again = estimator.run_many(tiles, tmp_path / "out")
    assert [each.output for each in again if not each.skipped] == [lost]
    assert lost.read_bytes() == content


def test_bundles_have_no_seams_between_them(tiles, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "_MOST_POINTS", 10_000)
    estimator = sdk.NormalEstimator("plane")
    results = estimator.run_many(tiles, tmp_path / "out")
    merged = estimator.estimate(np.concatenate([laspy.read(each.input).xyz for each in results]))
    assert share_alike(np.concatenate([normals_in(each.output) for each in results]), merged) > 0.999


def test_a_tile_that_fails_does_not_take_its_bundle_with_it(tiles, tmp_path, monkeypatch):
    prepare = NormalsJob.prepare

    def fails_once_measured(job, chunk, tile):
        if chunk.cloud.path.name == "07.laz" and tile.decision:
            raise InputError("07.laz has gone bad")
        return prepare(job, chunk, tile)

    monkeypatch.setattr(NormalsJob, "prepare", fails_once_measured)
    results = sdk.NormalEstimator("plane").run_many(tiles, tmp_path / "out")
    assert [each.input.name for each in results if each.error] == ["07.laz"]


def test_bundles_are_compact_keep_to_the_budget_and_leave_large_tiles_alone():
    def footprint(x, y, count):
        return Footprint(count, "", [1, 1], [x, y, 0], [x + 1, y + 1, 0], [], 1, None)

    footprints = [footprint(x, y, 20_000) for x in range(16) for y in range(8)] + [footprint(16, 0, 900_000)]
    for memory, tiles_each in ((4e9, 32), (1e9, 16)):
        found = bundles.bundled(footprints, int(memory), 400)
        assert sorted(index for bundle in found for index in bundle) == list(range(128))
        for bundle in found:
            sides = np.ptp([footprints[index].low[:2] for index in bundle], axis=0) + 1
            assert len(bundle) == sides.prod() == tiles_each
