"""The training loop, prediction and checkpoints."""
