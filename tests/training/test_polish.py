import numpy as np
import pytest
import torch

import sdk
from runtime.engines.base import RAW_ERROR
from runtime.engines.pyramid.drafts import empty_drafts
from runtime.engines.pyramid.fits import SHARP
from runtime.engines.pyramid.polish import Polish, known_to_the_polish
from runtime.engines.pyramid.tokens import build_pyramid
from runtime.geometry.directions import unit
from runtime.search.tree import build_tree
from tests.clouds import SLOPE_NORMAL, cube, hills, off_by, slope
from training.pyramid.polish import PolishNet, fit_polish, polish_samples
from training.recipes import PRESETS


def drafted(points):
    """With the sharp fits for drafts."""
    tree = build_tree(points)
    pyramid = build_pyramid(tree)
    drafts = empty_drafts(tree.size)
    drafts[:, :RAW_ERROR] = pyramid.levels[0].planes[: tree.size, SHARP : SHARP + 3]
    drafts[:, RAW_ERROR] = 0.1
    return pyramid, np.arange(tree.size, dtype=np.int32), drafts


def polished(content, pyramid, slots, drafts):
    out = np.zeros((len(drafts), 4), np.float32)
    Polish(content).predict(pyramid, slots, drafts, out)
    return out


def random_network(size=1):
    torch.manual_seed(0)
    return PolishNet(size)


@pytest.mark.parametrize("size", [1, 2])
def test_the_kernel_computes_what_torch_does(size):
    network, cloud = random_network(size), drafted(slope(1003, noise=0.1))
    normals, errors = network(*map(torch.from_numpy, (known_to_the_polish(*cloud), cloud[2][:, :RAW_ERROR])))
    found = polished(network.to_bytes(), *cloud)
    moves = off_by(found[:, :3], cloud[2][:, :3])
    assert off_by(found[:, :3], unit(normals.detach().numpy())).max() < 0.1 * moves.mean()
    np.testing.assert_allclose(found[:, RAW_ERROR], errors.detach(), rtol=0.01)


def test_the_sides_of_the_drafts_do_not_matter():
    content, (pyramid, slots, drafts) = random_network().to_bytes(), drafted(hills(2000))
    before = polished(content, pyramid, slots, drafts)
    drafts[::3, :RAW_ERROR] *= -1
    assert off_by(polished(content, pyramid, slots, drafts)[:, :3], before[:, :3]).max() < 0.05


def test_an_exact_normal_stays_and_so_does_a_missing_one():
    pyramid, slots, drafts = drafted(hills(2000))
    drafts[5] = 0
    drafts[9, RAW_ERROR] = 0
    found = polished(random_network().to_bytes(), pyramid, slots, drafts)
    assert np.array_equal(found[[5, 9]], drafts[[5, 9], :4])
    assert np.isfinite(found).all()


def test_it_learns_to_average_noisy_drafts():
    cloud = drafted(slope(3000, noise=0.05))
    known, truth = known_to_the_polish(*cloud), np.tile(np.float32(SLOPE_NORMAL), (3000, 1))
    content, figures = fit_polish(lambda _: ("drone", polish_samples(known, truth)), 2, 60, PRESETS["pyramid"], 1)
    assert figures["degrees gained on scans"] > 1
    assert off_by(polished(content, *cloud)[:, :3], truth).mean() < 0.8 * off_by(cloud[2][:, :3], truth).mean()


def test_a_query_gets_the_normal_that_it_gets_in_the_whole_cloud():
    points = np.random.default_rng(0).normal(cube(20_000)[0], 0.02)
    points = np.vstack([points, np.random.default_rng(1).uniform(-3, 3, (5000, 3))])
    estimate, queries = sdk.NormalEstimator(orient="up").estimate, np.arange(0, len(points), 97)
    assert np.array_equal(estimate(points, queries, fields="error"), estimate(points, fields="error")[queries])
