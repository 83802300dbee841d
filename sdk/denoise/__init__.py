"""Denoising: which points may move, how strongly, and the run over a file."""
