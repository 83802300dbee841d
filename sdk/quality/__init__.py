"""Quality without a reference: checks on tiles, and the ranking of a scan's processed versions."""
