"""TFDS builders for crowd counting. Importing a data set's package registers it; nothing here needs JAX."""

from pathlib import Path


def names() -> list[str]:
    """Of the builders in this package. Each is a folder that holds NAME_dataset_builder.py, as TFDS expects."""
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/*_dataset_builder.py"))
