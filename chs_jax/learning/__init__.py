"""What one update computes: the loss, the optimiser and their schedules. `training` runs the updates."""
