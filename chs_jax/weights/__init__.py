"""Trained weights: model folders, checkpoints as models, and ports from PyTorch."""
