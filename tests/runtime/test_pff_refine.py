"""The shipped angle field, through the engine."""

import shutil

import numpy as np
import onnx
import pytest
from threadpoolctl import threadpool_limits

import sdk
from runtime.engines.folder import GRAPH, write_folder
from runtime.engines.loading import find_engine, load_on_cpu
from runtime.engines.pff.field import FIELD, AngleField
from runtime.engines.shipped import MODELS
from runtime.search.tree import build_tree
from tests.clouds import SURVEY, off_by, sphere
from tests.runtime.test_blas import fewest_threads

QUERIES = 12
TRUTH = sphere(6000)
POINTS = TRUTH + np.random.default_rng(0).normal(0, 0.004, TRUTH.shape) + SURVEY
GIVEN = (TRUTH + np.random.default_rng(1).normal(0, 0.5, TRUTH.shape)).astype(np.float32)


@pytest.fixture(scope="module")
def engine():
    return load_on_cpu(find_engine("pff")).engine


def run(engine, points=POINTS, given=None, rows=slice(QUERIES)):
    tree, done = build_tree(points), []
    slots, out = np.unique(tree.slots[rows]), np.zeros((tree.size, 4), np.float32)
    if given is None:
        engine.predict(tree, slots, out, done.append)
    else:
        by_slot = np.zeros((tree.size, 3), np.float32)
        by_slot[tree.slots] = given
        engine.refine(tree, slots, by_slot, out, done.append)
    assert sum(done) == len(slots)
    return out[tree.slots[rows], :3]


def test_poor_normals_are_mended_and_keep_their_sides(engine):
    refined = run(engine, given=GIVEN)
    assert off_by(refined, TRUTH[:QUERIES]).mean() < 3 < 20 < off_by(GIVEN, TRUTH).mean()
    assert ((refined * GIVEN[:QUERIES]).sum(1) > 0).all()
    np.testing.assert_allclose(np.linalg.norm(refined, axis=1), 1, atol=1e-6)
    assert np.array_equal(run(engine, given=-GIVEN), -refined)
    assert off_by(refined, run(engine)).min() > 1e-3, "the field had no say"


def test_the_result_does_not_depend_on_point_order_or_on_other_queries(engine):
    backwards = run(engine, POINTS[::-1], GIVEN[::-1], -1 - np.arange(1, QUERIES, 2))
    assert np.array_equal(backwards, run(engine, given=GIVEN)[1::2])


def test_the_search_keeps_blas_to_one_thread(engine, monkeypatch):
    counts = set()

    def search(self, pooled, start):
        counts.add(fewest_threads())
        return start

    monkeypatch.setattr(AngleField, "search", search)
    with threadpool_limits(2, "blas"):
        run(engine, given=GIVEN, rows=[0])
    assert counts == {1}


def test_an_unknown_normal_is_predicted_directly(engine):
    given = GIVEN * (np.arange(len(GIVEN)) % 2)[:, None]
    assert np.array_equal(run(engine, given=given)[::2], run(engine)[::2])


def test_a_plane_is_exact_and_a_line_has_no_normal(engine):
    assert off_by(run(engine, TRUTH * [1, 1, 0], GIVEN, [0, 1]), np.eye(3)[[2, 2]]).max() < 1e-3
    assert not run(engine, TRUTH * [1, 0, 0], GIVEN, [0, 1]).any()


def test_the_search_does_as_well_as_the_paper_s_random_candidates(engine):
    tree, field = build_tree(POINTS), AngleField(find_engine("pff").read(FIELD))
    pooled = engine.explain(tree, tree.slots[:QUERIES])[1].pooled
    random = np.broadcast_to(sphere(4000).astype(np.float32), (QUERIES, 4000, 3))
    found = field.search(pooled, random[0, :QUERIES])
    assert (field.angles(pooled, found[:, None])[:, 0] < field.angles(pooled, random).min(1) + np.radians(0.05)).all()


def test_the_weights_of_a_patch_are_the_paper_s(engine):
    tree = build_tree(POINTS)
    _, outputs = engine.explain(tree, tree.slots[:1])
    assert outputs.distance_weights.shape == (1, 800)
    assert outputs.distance_weights.mean() == pytest.approx(1, abs=1e-5)
    assert (np.diff(outputs.distance_weights) < 1e-6).all()
    assert outputs.coplanarity.shape == (1, 200)
    assert outputs.coplanarity[0, :20].mean() > outputs.coplanarity[0, -20:].mean()


def test_a_folder_with_no_field_and_four_outputs_refines_by_predicting(engine, tmp_path):
    shipped = find_engine("pff")
    model = onnx.load_from_string(shipped.read(GRAPH))
    del model.graph.output[4:]
    write_folder(tmp_path, shipped.manifest, {GRAPH: model.SerializeToString()}, overwrite=False)
    older = load_on_cpu(find_engine(tmp_path)).engine
    refined = run(older, given=GIVEN)
    assert off_by(refined, run(engine)).max() < 1e-3
    assert ((refined * GIVEN[:QUERIES]).sum(1) > 0).all()
    with pytest.raises(sdk.EngineError, match="run export-engines"):
        older.explain(build_tree(POINTS), np.arange(1))


def test_a_damaged_field_is_named(tmp_path):
    (shutil.copytree(MODELS / "pff", tmp_path / "pff") / FIELD).write_bytes(b"junk")
    with pytest.raises(sdk.EngineError, match=f"{FIELD} is damaged"):
        sdk.NormalEstimator(tmp_path / "pff")
