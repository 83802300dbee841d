"""Fine-tune the default model, export it, and run it: `python samples/train_export_run.py [--data FOLDER]`."""

import argparse
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import sdk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tile", nargs="?", type=Path, default=Path(__file__).with_name("town.laz"))
parser.add_argument("--data", type=Path, help="meshes, or tiles with true normals; by default generated shapes")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--clouds", type=int, default=16, help="how many to draw for each round of training")
parser.add_argument("-o", "--output", type=Path, help="a folder; by default a new temporary one")
arguments = parser.parse_args()
folder = arguments.output or Path(tempfile.mkdtemp(prefix="plumbscan-"))


def command(name: str, *words: object) -> None:
    subprocess.run([Path(sysconfig.get_path("scripts"), name), *map(str, words)], check=True)


data = ["--data", arguments.data] if arguments.data else []
rounds = ["--set", f"clouds_per_round={arguments.clouds}", "--set", f"steps_per_round={min(arguments.steps, 100)}"]
command("train-models", "--start-from", "pyramid", "--steps", arguments.steps, *rounds, *data, "-o", folder / "run")
command("export-engines", folder / "run", "-o", folder / "engines")

result = sdk.NormalEstimator(folder / "engines/pyramid").run(arguments.tile, folder)
print(f"wrote {result.output}: {result.points:,} points")
