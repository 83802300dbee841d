"""Arrays in, arrays out: neighbour search, patching, inference back ends and the shipped models."""
