"""Training: the step, the loop, checkpoints and hosts."""
