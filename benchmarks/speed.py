"""Times normals beside the peers, through arrays, files and the command line.

    python benchmarks/speed.py TILE.laz... [--repeats 3]

The peers are `pip install open3d-cpu small_gicp pgeof`, and `pdal` on the PATH; a missing one is left out.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import laspy
import numpy as np

import sdk
from runtime.jit import thread_count
from runtime.parity import angles_in_degrees
from sdk.las import NORMAL_NAMES

K = 30
Estimate = Callable[[np.ndarray], np.ndarray]


def by_open3d(points: np.ndarray) -> np.ndarray:
    from open3d import geometry, utility

    cloud = geometry.PointCloud(utility.Vector3dVector(points))
    cloud.estimate_normals(geometry.KDTreeSearchParamKNN(K))
    return np.asarray(cloud.normals)


def by_small_gicp(points: np.ndarray) -> np.ndarray:
    from small_gicp import KdTree, PointCloud, estimate_normals

    cloud, threads = PointCloud(points), thread_count()
    estimate_normals(cloud, KdTree(cloud, num_threads=threads), num_neighbors=K, num_threads=threads)
    return cloud.normals()[:, :3]


def by_pgeof(points: np.ndarray) -> np.ndarray:
    from pgeof import compute_features, knn_search

    single = points.astype(np.float32)
    lists, _ = knn_search(single, single, K)
    return compute_features(single, lists.ravel(), np.arange(0, lists.size + 1, K, dtype=np.uint32))[:, 4:7]


PEERS = {"open3d": by_open3d, "small_gicp": by_small_gicp, "pgeof": by_pgeof}


def with_laspy(estimate: Estimate, tile: Path, output: Path) -> None:
    cloud = laspy.read(tile)
    cloud.add_extra_dims([laspy.ExtraBytesParams(name, np.float32) for name in NORMAL_NAMES])
    cloud[list(NORMAL_NAMES)] = estimate(cloud.xyz - cloud.header.mins)
    cloud.write(output)


def jobs(tile: Path, points: np.ndarray, output: Path) -> Iterator[tuple[str, str, Callable[[], object]]]:
    run = partial(subprocess.run, check=True, capture_output=True)
    for engine in ("plane", "pyramid"):
        estimator = sdk.NormalEstimator(engine)
        estimator.estimate(points[:5000])
        command = [Path(sys.executable).with_name("plumbscan"), "normals", tile, "-o", output, "--overwrite"]
        yield "array", engine, partial(estimator.estimate, points)
        yield "file", engine, partial(estimator.run, tile, output, overwrite=True)
        yield "command", engine, partial(run, [*command, "--engine", engine])
    for name, peer in PEERS.items():
        if find_spec(name):
            yield "array", name, partial(peer, points)
            if name != "pgeof":
                yield "file", f"laspy + {name}", partial(with_laspy, peer, tile, output)
    yield "file", "laspy alone", partial(with_laspy, np.cos, tile, output)
    if shutil.which("pdal"):
        fields = ",".join(f"{name}=float32" for name in NORMAL_NAMES)
        writer = [f"--writers.las.{each}" for each in ("minor_version=4", "forward=all", f"extra_dims={fields}")]
        yield (
            "command",
            "pdal",
            partial(run, ["pdal", "translate", tile, output, "normal", f"--filters.normal.knn={K}", *writer]),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tiles", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=3, help="the best is reported; a slow job is run only once")
    arguments = parser.parse_args()
    for tile in arguments.tiles:
        cloud = laspy.read(tile)
        points = np.ascontiguousarray(cloud.xyz - cloud.header.mins)
        print(f"{tile.name}: {len(points):,} points, {thread_count()} threads; million points a second")
        with tempfile.TemporaryDirectory() as folder:
            for interface, name, job in sorted(jobs(tile, points, Path(folder) / "out.laz"), key=lambda job: job[0]):
                seconds = [timeit.timeit(job, number=1)]
                seconds += timeit.repeat(job, number=1, repeat=(arguments.repeats - 1) * (seconds[0] < 8))
                print(f"  {interface:<9}{name:<20}{len(points) / min(seconds) / 1e6:7.3f}", flush=True)
        if find_spec("open3d"):
            distinct = np.unique(points[:300_000], axis=0)
            angles = angles_in_degrees(sdk.NormalEstimator("plane").estimate(distinct), by_open3d(distinct))
            print(f"  plane is within 0.1° of open3d on {np.mean(angles < 0.1):.2%} of the distinct points")


if __name__ == "__main__":
    main()
