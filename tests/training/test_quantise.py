"""The 8-bit network, and the byte lanes under it."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from runtime.compute.byte_lanes import MOST_IN_A_PAIR, as_bytes, dot_bytes, has_byte_lanes
from runtime.compute.jit import kernel
from runtime.compute.lanes import WIDTH, load, store
from runtime.engines.base import RAW_ERROR
from runtime.engines.comparison import measure_parity, sample_terrain
from runtime.engines.loading import find_engine, load_on_cpu, load_reference
from runtime.engines.pyramid.drafts import empty_drafts
from runtime.engines.pyramid.graph import GraphNetwork
from runtime.engines.pyramid.levels import ancestors_of
from runtime.engines.pyramid.quantised import QUANTISED, QuantisedNetwork
from runtime.engines.pyramid.tokens import SUMMARY_FEATURES, build_pyramid, describe
from runtime.geometry.algebra import exponential
from runtime.search.tree import build_tree
from tests.clouds import off_by
from training.pyramid.network import PyramidConfig, PyramidNet
from training.pyramid.quantise import quantised
from training.simulator import simulate_scan
from training.torch_backend import TorchBackend

needs_byte_lanes = pytest.mark.skipif(not has_byte_lanes(), reason="needs an x86 processor with AVX2")


@kernel
def _pack_and_multiply(floats, weights, words, sums):
    word = as_bytes((load(floats, 0), load(floats, WIDTH), load(floats, 2 * WIDTH), load(floats, 3 * WIDTH)))
    store(words, 0, word)
    store(sums, 0, dot_bytes(load(sums, 0), word, load(weights, 0)))


def check_byte_lanes():
    rng = np.random.default_rng(0)
    floats = rng.uniform(-100, 400, (4, WIDTH)).astype(np.float32)
    floats[:, :2] = 1e6
    weights = rng.integers(-64, 65, (WIDTH, 4)).astype(np.int8)
    weights[:2] = [[MOST_IN_A_PAIR - 1, 1] * 2, [1 - MOST_IN_A_PAIR, -1] * 2]
    words, sums = np.zeros(WIDTH, np.int32), np.full(WIDTH, 7, np.int32)
    _pack_and_multiply(floats, weights.view(np.int32), words, sums)
    expected = floats.T.round().clip(0, 255)
    assert np.array_equal(words.view(np.uint8).reshape(WIDTH, 4), expected)
    assert np.array_equal(sums, 7 + (expected * weights).sum(1))


@needs_byte_lanes
def test_bytes_are_rounded_held_in_range_and_multiplied_exactly():
    check_byte_lanes()


@needs_byte_lanes
def test_avx2_alone_gives_the_same_sums():
    features = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    code = "from tests.training.test_quantise import check_byte_lanes; check_byte_lanes()"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | features, check=False).returncode == 0


@kernel
def _exponentials(values):
    for start in range(0, len(values), WIDTH):
        store(values, start, exponential(load(values, start)))


def test_the_exponential_is_close_and_never_overflows():
    powers = np.linspace(-100, 100, 100 * WIDTH, dtype=np.float32)
    _exponentials(found := powers.copy())
    np.testing.assert_allclose(found, np.exp(powers.clip(-80, 80)), rtol=2e-5)


@needs_byte_lanes
@pytest.mark.parametrize(("width", "hidden"), [(8, 40), (24, 64)])
def test_the_kernel_computes_what_torch_does_at_any_size(width, hidden):
    torch.manual_seed(0)
    network = PyramidNet(PyramidConfig(width, hidden, evidence=True))
    with torch.no_grad():
        for weights in network.parameters():
            weights *= 2  # so that every layer has a say
    pyramid = build_pyramid(build_tree(simulate_scan("drone", np.random.default_rng(0), points=4000).points))
    ancestors = ancestors_of(pyramid.levels, np.arange(1001))
    content = quantised(network, [tuple(map(torch.from_numpy, describe(pyramid, ancestors)[:2]))])
    found, expected = empty_drafts(1001), empty_drafts(1001)
    QuantisedNetwork(content).draft(pyramid, ancestors, found)
    GraphNetwork(TorchBackend(network), SUMMARY_FEATURES).draft(pyramid, ancestors, expected)
    assert np.quantile(off_by(found[:, :3], expected[:, :3]), 0.95) < 1
    np.testing.assert_allclose(found[:, RAW_ERROR], expected[:, RAW_ERROR], rtol=0.08)


@needs_byte_lanes
@pytest.mark.parametrize("name", ["pyramid", "pyramid-large"])
def test_the_shipped_engines_run_in_8_bits_and_stay_close_to_their_graphs(name):
    folder = find_engine(name)
    quick = load_on_cpu(folder)
    angles = measure_parity(quick, load_reference(folder), sample_terrain(3000))
    assert quick.backend == "numba-int8"
    assert 0 < np.quantile(angles, 0.99) < 1
    with np.load(folder.path / QUANTISED) as arrays:
        layers = [arrays[each].view(np.int8) for each in arrays if each.endswith(".weights")]
    assert max(np.abs(each.reshape(-1, 2).sum(1, dtype=int)).max() for each in layers) <= MOST_IN_A_PAIR
