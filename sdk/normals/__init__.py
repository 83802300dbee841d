"""The steps between a tile and its normals."""
