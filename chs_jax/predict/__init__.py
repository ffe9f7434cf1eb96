"""Counting people in pictures and video with a trained model."""
