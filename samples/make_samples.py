"""Write town.laz, a simulated airborne scan. Run `python -m samples.make_samples` from the repository root."""

from datetime import date
from pathlib import Path

import laspy
import numpy as np
from pyproj import CRS

from training.simulator import simulate_scan

# Chosen because its scene has pitched roofs, flat roofs and trees.
SEED = 45
UTM_ZONE_32_NORTH = CRS.from_epsg(25832)
TOWN_CENTRE = np.array([512_000.0, 5_403_000.0, 240.0])


def write_town(path: Path) -> None:
    """Write about 60,000 points as LAS 1.4, point format 6."""
    scan = simulate_scan("airborne", np.random.default_rng(SEED), points=60_000)
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.offsets, header.scales = TOWN_CENTRE, np.full(3, 0.001)
    header.generating_software = "Plumbscan simulator"
    header.creation_date = date(2027, 1, 1)  # Fixed, so that every run writes the same bytes.
    header.add_crs(UTM_ZONE_32_NORTH)
    town = laspy.LasData(header)
    town.xyz = scan.points + TOWN_CENTRE
    town.return_number[:] = town.number_of_returns[:] = 1
    town.write(path)


if __name__ == "__main__":
    write_town(Path(__file__).with_name("town.laz"))
