"""UGD's networks, training noise and losses."""
