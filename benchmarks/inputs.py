"""Inputs of any size from one real scene. `python -m benchmarks.inputs SCENE COUNT TILES PATH` prints their points."""

import sys
from pathlib import Path

import laspy
import numpy as np

from benchmarks.scale import lay_out


def resized(scene: Path, count: int, path: Path) -> int:
    """The points around the scene's middle, or whole copies of it side by side."""
    cloud = laspy.read(scene)
    if count >= len(cloud.points):
        return lay_out(scene, count, path, shuffled=False)
    apart = np.abs(cloud.xyz - np.median(cloud.xyz, axis=0))[:, :2].max(1)
    part = laspy.LasData(cloud.header, cloud.points[np.sort(np.argsort(apart)[:count])])
    part.write(path)
    return count


def tiled(scene: Path, count: int, tiles: int, folder: Path) -> int:
    """Adjacent tiles of equal counts: twenty strips, each cut across."""
    folder.mkdir()
    count = resized(scene, count, whole := folder / "whole.laz")
    cloud, strips = laspy.read(whole), min(20, tiles)
    whole.unlink()
    for column, strip in enumerate(np.array_split(np.argsort(cloud.X), strips)):
        for row, rows in enumerate(np.array_split(strip[np.argsort(cloud.Y[strip])], tiles // strips)):
            laspy.LasData(cloud.header, cloud.points[np.sort(rows)]).write(folder / f"{column}_{row}.laz")
    return count


if __name__ == "__main__":
    source, points, parts, target = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
    print(resized(source, points, target) if parts == 1 else tiled(source, points, parts, target))
