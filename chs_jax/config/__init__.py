"""The settings of a run: defaults, config files, overrides and checks."""
