"""What `chs evaluate` and `chs audit` share: a model, a split, and files to write."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chs_jax.cli.outputs import printable
from chs_jax.config.datasets import prepared_builders
from chs_jax.config.loading import load_config
from chs_jax.data import datasets
from chs_jax.predict.counter import Counter, load
from chs_jax.predict.tables import csv_rows
from tfds_builders.errors import InputError
from tfds_builders.records import UNLABELLED


def open_model_and_splits(flags: argparse.Namespace) -> tuple[Counter, dict[str, list[datasets.Item]]]:
    counter = load(flags.model, precision=flags.precision)
    # Images are prepared at the model's own size, so that they are resized once, as `chs predict` does it.
    rule = counter.model.resize_rule
    sizes = {"data.min_side": str(rule.min_side), "data.max_side": str(rule.max_side)}
    data = load_config(flags.config, sizes | flags.overrides).data
    existing = [
        path for path in (flags.csv, flags.report, getattr(flags, "submission", None)) if path and path.exists()
    ]
    for output in existing if data.source else ():
        if output.resolve().is_relative_to(Path(data.source).expanduser().resolve()):
            raise InputError(f"Writing {output} would overwrite a file of the data set. Choose another name.")
    return counter, datasets.splits(prepared_builders(data))


def labelled_items(splits: dict[str, list[datasets.Item]], split: str) -> list[datasets.Item]:
    """`train` is all that the data set calls so, with the tenth that training holds out as `validation`."""
    items = splits[split]
    if split == "train":
        items = items + [item for item in splits["validation"] if item.split == "train"]
    if not items:
        other_way = ", or write predictions with --submission" if UNLABELLED in splits else ""
        raise InputError(f"The data set has no labelled {split} images. Choose another --split{other_way}.")
    return items


def title(kind: str, flags: argparse.Namespace) -> str:
    model = Path(flags.model or "bundled").name
    return f"{kind} of {Path(flags.config).stem}, {flags.split} split, with the model {model}"


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    with csv_rows(path, list(rows[0]) if rows else []) as write_row:
        for row in rows:
            write_row(row)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
