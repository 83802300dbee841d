"""Peak memory and time per point as a tile grows, and the gain from a second worker. Linux only.

python benchmarks/scale.py memory SCENE.laz 5e6 50e6 [--engine plane] [--memory 1GB] [--shuffled]
python benchmarks/scale.py workers FOLDER_OF_TILES
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np

import sdk

# A child's peak counts the pages that it inherits, so the command reads its own from /proc instead.
MEASURED = """
import atexit, pathlib, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
from sdk.cli import main
main()
"""


def lay_out(scene: Path, count: int, path: Path, *, shuffled: bool) -> int:
    """Copies of the scene side by side, with one stray point far away. Returns the number of points."""
    cloud, rng = laspy.read(scene), np.random.default_rng(0)
    records, copies = cloud.points.array, max(1, round(count / len(cloud.points)))
    across, steps = math.isqrt(copies - 1) + 1, (np.ptp(records["X"]) + 1, np.ptp(records["Y"]) + 1)
    order = (rng.permutation if shuffled else np.arange)(copies * len(records))
    with laspy.open(path, "w", header=cloud.header) as writer:
        for part in np.array_split(order, copies):
            copy, chunk = part // len(records), records[part % len(records)]
            chunk["X"] += copy % across * steps[0]
            chunk["Y"] += copy // across * steps[1]
            chunk["X"][part == 0] += min(int(1e6 / cloud.header.scales[0]), 10**9)
            writer.write_points(laspy.PackedPointRecord(chunk, cloud.point_format))
    return len(order)


def memory(arguments: argparse.Namespace, folder: Path) -> None:
    for count in arguments.counts:
        points = lay_out(arguments.path, int(count), folder / "tile.laz", shuffled=arguments.shuffled)
        options = ["--overwrite", "--engine", arguments.engine, "--memory", arguments.memory]
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", MEASURED, "normals", folder / "tile.laz", *options], check=True, capture_output=True
        )
        each = (time.perf_counter() - started) / points
        print(
            f"{points:>12,} points: peak {int(done.stdout) * 1024 / 1e6:,.0f} MB, {each * 1e6:.2f} µs a point",
            flush=True,
        )


def workers(arguments: argparse.Namespace, folder: Path) -> None:
    from distributed import Client, LocalCluster

    estimator, seconds, contents = sdk.NormalEstimator(arguments.engine), [], []
    for count in (1, 2):
        options = {"threads_per_worker": 1, "dashboard_address": None, "env": {"RAYON_NUM_THREADS": "1"}}
        with LocalCluster(n_workers=count, **options) as cluster, Client(cluster) as client:
            estimator.run_many(sorted(arguments.path.iterdir())[:2], folder / f"warm{count}", client=client)
            started = time.perf_counter()
            results = estimator.run_many(arguments.path, folder / str(count), client=client)
            seconds.append(time.perf_counter() - started)
        contents.append([each.output.read_bytes() for each in results])
    same = "the same" if contents[0] == contents[1] else "DIFFERENT"
    print(f"one worker {seconds[0]:.1f} s, two {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f} times, {same} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("test", choices=["memory", "workers"])
    parser.add_argument("path", type=Path)
    parser.add_argument("counts", type=float, nargs="*", default=[5e6, 50e6])
    parser.add_argument("--engine", default="pyramid")
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--shuffled", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"memory": memory, "workers": workers}[arguments.test](arguments, Path(folder))


if __name__ == "__main__":
    main()
