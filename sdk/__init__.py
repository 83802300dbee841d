"""Plumbscan: surface normals for LAS/LAZ point clouds."""
