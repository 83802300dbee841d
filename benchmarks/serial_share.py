"""How much of a job's CPU time sixteen cores could not share, measured on one.

python -m benchmarks.serial_share scene.laz [JOB...]

The job is cut up as for sixteen cores, and its tasks are run one after the other and timed. The best speed-up follows
from giving each task to the first core that is free. Waits for memory and for Python's lock can only lower it.
"""

import heapq
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from unittest.mock import patch

import laspy
import numpy as np

from runtime.compute import threads
from runtime.search.tree import build_tree

CORES = 16
LEAST_POINTS = 4_000_000
MEMORY = "8GB"


class TimingPool:
    """In place of a thread pool."""

    def __init__(self, finished: list[list[float]], workers: int, initializer: object, initargs: tuple[int]) -> None:
        (self._cores_each,) = initargs
        self._busy_seconds = [0.0] * workers
        self._finished = finished

    def submit(self, work: Callable, item: object) -> Future:
        future: Future = Future()
        started = time.process_time()
        pools_before = len(self._finished)
        with threads.limited_threads(self._cores_each):
            future.set_result(work(item))
        del self._finished[pools_before:]  # what a task spreads out in turn counts as that task's own time
        heapq.heapreplace(self._busy_seconds, self._busy_seconds[0] + time.process_time() - started)
        return future

    def shutdown(self, cancel_futures: bool) -> None:
        self._finished.append(self._busy_seconds)


def measure(job: Callable[[], object]) -> tuple[float, float, float]:
    """CPU seconds, the share of them outside any task, and the best speed-up."""
    pools: list[list[float]] = []
    with patch.object(threads, "ThreadPoolExecutor", partial(TimingPool, pools)), threads.limited_threads(CORES):
        started = time.process_time()
        job()
        total = time.process_time() - started
    serial = total - sum(map(sum, pools))
    return total, serial / total, total / (serial + sum(map(max, pools)))


def report(name: str, job: Callable[[], object]) -> None:
    total, serial_share, speed_up = min(measure(job) for _ in range(2))
    print(f"| {name} | {total:.2f} | {serial_share:.1%} | {speed_up:.1f} |", flush=True)


def tiled(scene: np.ndarray) -> np.ndarray:
    """Copies side by side, until there is enough for sixteen cores."""
    step = np.array([np.ptp(scene[:, 0]), 0, 0])
    return np.concatenate([scene + copy * step for copy in range(1 + LEAST_POINTS // len(scene))])


def main() -> None:
    import sdk

    points = tiled(laspy.read(sys.argv[1]).xyz)
    print(f"| {len(points):,} points | CPU seconds | Serial | Best speed-up on {CORES} cores |\n|---|---|---|---|")
    report("the tree", partial(build_tree, points))
    jobs = {
        "plane-up": sdk.NormalEstimator("plane", orient="up", memory=MEMORY).estimate,
        "plane": sdk.NormalEstimator("plane", memory=MEMORY).estimate,
        "pyramid": sdk.NormalEstimator(memory=MEMORY).estimate,
        "quality": sdk.QualityScorer(memory=MEMORY).score,
        "denoise": sdk.Denoiser(memory=MEMORY).denoise,
        "compare": lambda cloud: sdk.QualityScorer(memory=MEMORY).compare(cloud, [cloud[::2]])[0].score,
    }
    for name in sys.argv[2:] or jobs:
        report(name, partial(jobs[name], points))


if __name__ == "__main__":
    main()
