"""Times every feature through every interface, with its peak memory, beside the peers. Linux only.

    python -m benchmarks.speed SCENE.laz... [--sizes 1e3 1e5 2e6 5e7] [--jobs plane pdal] [--interfaces file]

Each scene is cropped or laid out to each size, and cut into a folder of 500 tiles. Every figure comes from a process of
its own, and is the best of a few runs unless one run is long. A job that would take over --limit, to judge by the
size before, is left out, and so is a peer that is not installed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from benchmarks.peers import PEERS, pdal_command

ENGINES = ("plane", "pyramid", "pyramid-large", "pff-dense", "pff")
TOOLS = ("quality", "compare", "denoise", "mesh")
# Commands with options, each of which writes its own output.
VARIANTS = {
    "fields": "normals {source} --fields error,slope,planarity,side_confidence -o {folder}/out.laz",
    "copc": "normals {source} -o {folder}/out.copc.laz",
    "ply": "normals {source} -o {folder}/out.ply",
    "standards": "quality {source} --spec usgs-ql2 --report {folder}/qc.html --rasters {folder}/rasters",
}
_VERDICT_CODES = (3, 4)
JOBS = {
    "array": ("plane-up", "features", *ENGINES, *TOOLS, *PEERS),
    "file": ("plane-up", *ENGINES, *TOOLS, "laspy", "open3d", "small_gicp"),
    "command": (*ENGINES, *TOOLS, *VARIANTS, "view", "pdal", "imports"),
    "folder": ("plane", "pyramid", "quality", "denoise", "pdal"),
}
FOLDER_TILES = 500
FOLDER_POINTS = 2_000_000
Command = Sequence[str | Path]


def measured(command: Command) -> tuple[float, float, str]:
    """Seconds, peak megabytes, and the last line printed."""
    with tempfile.TemporaryFile("w+") as printed:
        started, child = time.perf_counter(), subprocess.Popen(command, stdout=printed, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - started
        printed.seek(0)
        last = printed.read().strip().rpartition("\n")[2]
    if child.returncode not in (0, *_VERDICT_CODES):
        raise ChildProcessError(last)
    return seconds, usage.ru_maxrss * 1.024e-3, last


def command_for(job: str, source: Path, output: Path) -> Command:
    plumbscan = Path(sys.executable).with_name("plumbscan")
    if job in ("pdal", "imports"):
        return (
            pdal_command(source, output) if job == "pdal" else [sys.executable, "-c", "import numba,onnxruntime,laspy"]
        )
    if job in VARIANTS:
        words = [word.format(source=source, folder=output.parent) for word in VARIANTS[job].split()]
        return [plumbscan, *words, "--overwrite"]
    if job in ("quality", "compare"):
        return [plumbscan, job, *[source] * (1 + (job == "compare"))]
    words = ["normals", "--engine", job] if job in ENGINES else [job]
    return [plumbscan, *words, source, "-o", output, "--overwrite"]


def timed(job: str, interface: str, source: Path, scratch: Path) -> tuple[float, float]:
    output = scratch / {"mesh": "out.ply", "view": "out.png"}.get(job, "out.laz")
    if interface in ("array", "file"):
        _, peak, seconds = measured([sys.executable, "-m", "benchmarks.jobs", job, interface, source, output])
        return float(seconds), peak
    if interface == "command":
        runs = [measured(command_for(job, source, output))[:2]]
        return min(runs + [measured(command_for(job, source, output))[:2] for _ in range(2 * (runs[0][0] < 8))])
    if job == "pdal":  # a process for each tile, one after the other; every tenth tile stands for ten
        runs = [measured(pdal_command(tile, output)) for tile in sorted(source.iterdir())[::10]]
        return 10 * sum(each[0] for each in runs), max(each[1] for each in runs)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        return measured(command_for(job, source, Path(folder)))[:2]


def inputs(scene: Path, arguments: argparse.Namespace, scratch: Path) -> Iterator[tuple[Path, int, list[str]]]:
    """Made by a child, because the peak memory of every later child starts from this process's own."""

    def made(count: float, tiles: int, path: Path) -> int:
        return int(measured([sys.executable, "-m", "benchmarks.inputs", scene, f"{count:.0f}", str(tiles), path])[2])

    if on_tiles := [each for each in arguments.interfaces if each != "folder"]:
        for size in sorted(arguments.sizes):
            yield scratch / "tile.laz", made(size, 1, scratch / "tile.laz"), on_tiles
    if "folder" in arguments.interfaces:
        yield scratch / "tiles", made(FOLDER_POINTS, FOLDER_TILES, scratch / "tiles"), ["folder"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--sizes", type=float, nargs="+", default=[1e3, 1e5, 2e6, 5e7])
    parser.add_argument("--jobs", nargs="+", choices=sorted({job for jobs in JOBS.values() for job in jobs}))
    parser.add_argument("--interfaces", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--limit", type=float, default=300, help="seconds")
    arguments = parser.parse_args()
    absent = {name for name in PEERS if not find_spec(name)} | ({"pdal"} if not shutil.which("pdal") else set())
    print(f"{'scene':<24}{'points':>12}  {'interface':<10}{'job':<12}{'seconds':>9}{'M points/s':>12}{'peak MB':>9}")
    for scene in arguments.scenes:
        paces: dict[str, float] = {}  # the least seconds for a point so far, through any interface
        with tempfile.TemporaryDirectory() as scratch:
            for source, count, interfaces in inputs(scene, arguments, Path(scratch)):
                for interface, job in ((each, job) for each in interfaces for job in JOBS[each]):
                    if job in absent or job not in (arguments.jobs or [job]):
                        continue
                    print(f"{scene.stem[:23]:<24}{count:>12,}  {interface:<10}{job:<12}", end="", flush=True)
                    if paces.get(job, 0) * count > arguments.limit:
                        print("  over the limit")
                        continue
                    try:
                        seconds, peak = timed(job, interface, source, Path(scratch))
                    except ChildProcessError as error:
                        print(f"  failed: {error}")
                        continue
                    paces[job] = min(seconds / count, paces.get(job, 1))
                    print(f"{seconds:>9.3f}{count / seconds / 1e6:>12.4f}{peak:>9,.0f}")


if __name__ == "__main__":
    main()
