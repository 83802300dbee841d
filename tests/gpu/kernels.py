"""Runs every kernel on a device, on clouds small enough for the CUDA simulator.

NUMBA_ENABLE_CUDASIM=1 python -m tests.gpu.kernels    compares each result with the CPU's
"""

import io

import numpy as np

from runtime.compute.device import CPU, here
from runtime.compute.gpu import CudaThreads
from runtime.compute.gpu_kernels import cuda, thread_function
from runtime.engines.base import RAW_ERROR, Loaded
from runtime.engines.comparison import results_of, sample_terrain
from runtime.engines.pff.dense import DensePffEngine
from runtime.engines.pff.engine import PffEngine
from runtime.engines.pff.patches import cut_patches
from runtime.engines.plane import PlaneEngine
from runtime.engines.pyramid.drafts import DOUBT, empty_drafts
from runtime.engines.pyramid.engine import VERSION, PyramidEngine
from runtime.engines.pyramid.fits import SHARP
from runtime.engines.pyramid.levels import ancestors_of
from runtime.engines.pyramid.polish import OWN_FEATURES, Polish
from runtime.engines.pyramid.shortcut import OUTPUTS, Shortcut
from runtime.engines.pyramid.tokens import FEATURES, build_pyramid, describe
from runtime.engines.ugd.engine import UgdEngine
from runtime.search import on_device
from runtime.search.tree import build_tree


def cloud(count):
    """With ties, copies and a row that has no position."""
    points = np.round(sample_terrain(count), 2)
    return np.concatenate([points, points[:3], [[np.nan] * 3]])


def echo_pyramid(tokens, summary):
    """Stands in for a network, with an answer that depends on its inputs."""
    return here().xp.ascontiguousarray(tokens[0, 16:19, 1].T), summary[0, 0, 0]


def random_layers(**shapes):
    rng = np.random.default_rng(0)
    np.savez(content := io.BytesIO(), **{name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()})
    return content.getvalue()


def random_shortcut():
    """It reads no more than the two finest levels."""
    return Shortcut(random_layers(first=(2 * FEATURES + 1, 9), second=(10, 9), third=(10, OUTPUTS)))


def random_polish():
    return Polish(random_layers(first=(OWN_FEATURES + 1, 9), second=(10, 18), adviser=(10, 9), say=(9, 2)))


def echo_pff(points, graph):
    kept = points[:, : points.shape[1] // 4] * np.float32(0.2) + here().xp.eye(3, dtype=np.float32)[2]
    return kept[:, 1], points[:, 1, 0], kept, here().xp.abs(kept[..., 0])


def results(device, count):
    """Arrays by name, each in the order of the input rows."""
    points, found = cloud(count), {}
    with device.active():
        tree = on_device.build_tree(device.upload(points))
        rows = tree.slots[:count]
        found["distinct points"] = np.array([tree.size])
        for k in (5, 800):
            found[f"{k} nearest"] = tree.xyz.T[on_device.nearest(tree, device.upload(points[:4] + 0.001), k)]
        pyramid = build_pyramid(tree)
        tokens, found["summary"], found["frames"] = describe(pyramid, ancestors_of(pyramid.levels, rows[:16]))
        # The top levels of so small a cloud have under three nodes, whose sharp fit is any plane through them.
        found["fine tokens"], found["smooth fits"] = (
            tokens[0, :32],
            tokens.reshape(5, 16, -1)[:, [0, 1, 2, 3, 8, 9, 10, 12, 13]],
        )
        drafts = empty_drafts(tree.size)
        random_shortcut().draft(pyramid, ancestors_of(pyramid.levels, rows[:16]), drafts)
        found["shortcut"] = drafts[rows[:16], RAW_ERROR : DOUBT + 1]  # its normal also draws on the top levels
        drafts[:, :RAW_ERROR] = pyramid.levels[0].planes[: tree.size, SHARP : SHARP + 3]
        polished = device.xp.zeros((tree.size, 4), np.float32)
        random_polish().predict(pyramid, rows[:16], drafts, polished)
        found["polish"] = device.xp.abs(polished[rows[:16]])
        for size in (32, 2 * count // 4 * 4 if count < 400 else 800):
            patches = cut_patches(tree, rows[:1], size)
            found[f"patch of {size}"], found[f"graph of {size}"] = patches.points, patches.graph
        found = {name: each if isinstance(each, np.ndarray) else device.download(each) for name, each in found.items()}
    engines = (
        PlaneEngine(12),
        PyramidEngine(echo_pyramid, version=VERSION, views=2),
        PffEngine(echo_pff, 32),
        DensePffEngine(echo_pff, 32),
    )
    for engine in engines:
        found[type(engine).__name__] = np.abs(results_of(Loaded(engine, device, ""), points, slice(3)))
    ugd = UgdEngine(
        lambda patches: (patches.reshape(len(patches), -1), patches[:, 0, 0]), points=24, radius=9, levelled=True
    )
    with device.active():
        found["ugd"] = next(ugd.describe(build_tree(points), points[:3] + np.array([[0], [0], [50]]), 0.15))[0]
    return found


def compare(device, count):
    expected = results(CPU, count)
    for name, values in results(device, count).items():
        assert np.abs(expected[name]).max() > 0, name
        np.testing.assert_allclose(values, expected[name], atol=2e-3, rtol=0, err_msg=name)
    print(f"{len(expected)} results agree")


class Simulator(CudaThreads):
    xp = np
    total_bytes = 1 << 30

    def free_bytes(self):
        return self.total_bytes

    def launch(self, work, sizes, items, space, arguments):
        threads = items.stop - items.start + 1  # one too many, as a real grid has
        cuda.jit(thread_function(work, sizes))[threads, 1](items.start, items.stop, space, arguments)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        compare(Simulator(), 60)
