"""Checkpoints to engine folders, with parity checks: the `export-engines` command."""
