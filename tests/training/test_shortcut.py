import numpy as np
import pytest
import torch

from runtime.backends.onnx_cpu import OnnxCpu
from runtime.compute.device import CPU
from runtime.engines.base import RAW_ERROR, Loaded
from runtime.engines.comparison import results_of
from runtime.engines.folder import GRAPH
from runtime.engines.loading import build_engine, engine_in, find_engine
from runtime.engines.pyramid.drafts import DOUBT, empty_drafts
from runtime.engines.pyramid.shortcut import Shortcut
from runtime.geometry.directions import unit
from tests.clouds import off_by
from tests.runtime.test_pyramid import ancestors_of, build_pyramid, build_tree, describe, hills
from training.pyramid.shortcut import ShortcutNet, fit_shortcut, shortcut_inputs
from training.recipes import PRESETS, TASKS
from training.simulator import simulate_scan


def test_the_kernel_computes_what_torch_does():
    torch.manual_seed(0)
    network, pyramid = ShortcutNet(), build_pyramid(build_tree(hills(2000)))
    ancestors = ancestors_of(pyramid.levels, np.arange(96))
    tokens, summary, frames = describe(pyramid, ancestors)
    samples = {"tokens": torch.from_numpy(tokens[0].T), "summary": torch.from_numpy(summary[0, :, 0].T)}
    normal, error, gain = (each.detach().numpy() for each in network(shortcut_inputs(samples)))
    drafts = empty_drafts(96)
    Shortcut(network.to_bytes(-4)).draft(pyramid, ancestors, drafts)
    assert off_by(drafts[:, :3], unit(np.einsum("qa,abq->qb", normal, frames))).max() < 0.1
    np.testing.assert_allclose(drafts[:, RAW_ERROR], error, rtol=1e-3)
    np.testing.assert_allclose(drafts[:, DOUBT], np.exp(gain + 4), rtol=1e-2)


@pytest.mark.parametrize("is_perfect", [True, False])
def test_the_shortcut_takes_over_from_a_poor_network_but_not_from_a_perfect_one(is_perfect):
    cloud = simulate_scan("drone", np.random.default_rng(0), points=5000)

    def draw(rng):
        samples = TASKS["pyramid"].samples(cloud, 500, rng, PRESETS["pyramid"], None)
        knows = samples["truth"].any(1, keepdim=True) & is_perfect
        answer = torch.where(knows, samples["truth"], torch.eye(3)[2])  # the poor one gives the frame's own axis
        teaching = {"answer": answer, "expected": torch.zeros(len(answer))}
        return "drone", {"inputs": shortcut_inputs(samples), "truth": samples["truth"], **teaching}

    _, figures = fit_shortcut(draw, 5, 150, PRESETS["pyramid"], 0.1)
    assert figures["degrees lost on scans"] <= 0.1
    assert (figures["share of scans answered"] < 0.5) == is_perfect


def asking(folder, points):
    """The shipped engine's normals, and how many points it put to the network."""
    network, asked = OnnxCpu(folder.read(GRAPH)), []
    engine = engine_in(folder, lambda tokens, summary: asked.append(tokens.shape[3]) or network(tokens, summary))
    return results_of(Loaded(engine, CPU, ""), points), sum(asked)


def test_the_shipped_engine_asks_the_network_little_and_loses_nothing_by_it():
    cloud, folder = simulate_scan("airborne", np.random.default_rng(1), points=30_000), find_engine("pyramid")
    quick, asked = asking(folder, cloud.points)
    full = results_of(Loaded(build_engine(folder.manifest, OnnxCpu(folder.read(GRAPH))), CPU, ""), cloud.points)
    on_surface = cloud.normals.any(1)
    errors = [off_by(each[on_surface], cloud.normals[on_surface]) for each in (quick, full)]
    with_it, without = np.sqrt(np.mean(np.square(errors), axis=1))
    assert 0 < asked < 0.5 * len(cloud.points)
    assert with_it < without + 0.1


def test_foliage_is_spared_the_network_but_the_ground_under_it_keeps_its_normals():
    rng = np.random.default_rng(0)
    ground = rng.normal(rng.uniform(0, [30, 30, 0], (4000, 3)), 0.03)
    crowns = rng.uniform([0, 0, 4], [30, 30, 14], (26_000, 3))
    normals, asked = asking(find_engine("pyramid"), np.vstack([ground, crowns]))
    assert asked < 0.25 * 30_000
    assert np.quantile(off_by(normals[:4000], [0, 0, 1]), 0.99) < 3
