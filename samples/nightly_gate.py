"""Check tonight's tiles, and list those to hold back: `python samples/nightly_gate.py [TILES] [-o FOLDER]`.

Exits with 1 unless every tile passes. Give the same folder each night, and unchanged tiles are not measured again.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import sdk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tiles", nargs="?", type=Path, default=Path(__file__).with_name("town.laz"), help="or a folder")
parser.add_argument("--max-noise", type=float, default=0.08, help="in metres")
parser.add_argument("--min-density", type=float, default=2, help="first returns in a square metre")
parser.add_argument("-o", "--output", type=Path, help="a folder; by default a new temporary one")
arguments = parser.parse_args()
folder = arguments.output or Path(tempfile.mkdtemp(prefix="plumbscan-"))
folder.mkdir(parents=True, exist_ok=True)

limits = sdk.QualityLimits(max_noise=arguments.max_noise, min_density=arguments.min_density)
reports = sdk.QualityScorer().score_many(arguments.tiles, limits=limits, ugd=False, cache=folder / "cache")
for report in reports:
    reasons = report.error or ", ".join(report.failed + report.not_assessed)
    print(f"{report.input.name}: {report.verdict}{f' ({reasons})' if reasons else ''}{', unchanged' * report.skipped}")

# A tile that could not be read or assessed has not passed, so it is held back too.
held = [report.input for report in reports if report.verdict != "pass"]
(folder / "held.txt").write_text("".join(f"{path}\n" for path in held), encoding="utf-8")
print(f"{len(held)} of {len(reports)} held back; see {folder / 'held.txt'}")
sys.exit(1 if held else 0)
