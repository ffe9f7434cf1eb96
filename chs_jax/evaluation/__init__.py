"""Scores, the label audit and their reports. All counting goes through `Counter`."""
