"""Turns network outputs into figures that can be trusted."""
