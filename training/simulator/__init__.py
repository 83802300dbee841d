"""Simulated LiDAR scans of random scenes, with true normals."""

from training.simulator.scan import PATTERNS, Scan, simulate_scan

__all__ = ["PATTERNS", "Scan", "simulate_scan"]
