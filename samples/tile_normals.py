"""Add normals to a tile, and read them back: `python samples/tile_normals.py [TILE] [-o FOLDER]`."""

import argparse
import tempfile
from pathlib import Path

import laspy
import numpy as np

import sdk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tile", nargs="?", type=Path, default=Path(__file__).with_name("town.laz"))
parser.add_argument("-o", "--output", type=Path, help="a folder; by default a new temporary one")
arguments = parser.parse_args()
folder = arguments.output or Path(tempfile.mkdtemp(prefix="plumbscan-"))
folder.mkdir(parents=True, exist_ok=True)

result = sdk.NormalEstimator().run(arguments.tile, folder)
print(f"wrote {result.output}: {result.points:,} points, {result.invalid:,} with no normal")

upward = np.asarray(laspy.read(result.output).NormalZ)
print(f"{np.mean(upward > np.cos(np.radians(10))):.0%} of the points lie on surfaces within 10 degrees of level")
