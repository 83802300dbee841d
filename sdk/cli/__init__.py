"""The `plumbscan` command."""
