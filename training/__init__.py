"""Networks, losses, training data and the `train-models` command."""
