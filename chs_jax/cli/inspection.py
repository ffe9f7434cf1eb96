"""What `chs evaluate` and `chs audit` share: a model, a split, and files to write."""

import argparse
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chs_jax.cli.outputs import Output, printable
from chs_jax.cli.tables import csv_rows
from chs_jax.config.datasets import prepared_datasets
from chs_jax.config.loading import load_config, run_config_file
from chs_jax.data import datasets
from chs_jax.data.masks import read_mask, within
from chs_jax.data.prepared import PreparedImage, Splits
from chs_jax.predict.counter import Counter
from chs_jax.replacing import replacing
from chs_jax.weights.folder import Model
from chs_jax.weights.locate import open_model
from chs_jax.weights.mask import Mask
from tfds_builders.common.errors import InputError
from tfds_builders.preparing.records import UNLABELLED

log = logging.getLogger(__name__)


def open_models_and_splits(flags: argparse.Namespace, names: Sequence[str]) -> list[tuple[Counter, Splits]]:
    """All count, and are scored, inside one mask: the config's, or else the one that any of them has."""
    run_config_file(flags.config)  # It may register the models' encoder.
    models, opened = [open_model(name).with_encoder(flags.encoder_weights) for name in names], []
    for model in models:
        # Images are prepared at the model's own size, so that they are resized once, as `chs predict` does it.
        sizes = {f"data.{key}": str(side) for key, side in dataclasses.asdict(model.resize_rule).items()}
        config = load_config(flags.config, sizes | flags.overrides)
        splits = datasets.splits(prepared_datasets(config))
        mask = read_mask(config.data.mask, splits) if config.data.mask else _common_mask(models)
        opened.append((Counter(dataclasses.replace(model, mask=mask), precision=flags.precision), within(mask, splits)))
    if mask:
        log.info("Only the part of each picture inside the mask is counted and scored.")
    return opened


def _common_mask(models: Sequence[Model]) -> Mask | None:
    masks = {model.mask for model in models if model.mask}
    if len(masks) > 1:
        raise InputError("The models have different masks. Give one for all of them with --config.data.mask=FILE.")
    return masks.pop() if masks else None


def labelled_items(splits: Splits, split: str) -> list[PreparedImage]:
    """`train` is all that the data set calls so, with the tenth that training holds out as `validation`."""
    items = splits["train"] + splits["validation"] + splits["test"] if split == "all" else splits[split]
    if split == "train":
        items = items + [item for item in splits["validation"] if "train" in (item.split, item.given_split)]
    if not items:
        other_way = ", or write predictions with --submission" if UNLABELLED in splits else ""
        raise InputError(f"The data set has no labelled {split} images. Choose another --split{other_way}.")
    return items


def title(kind: str, flags: argparse.Namespace, model: str) -> str:
    images = "all labelled images" if flags.split == "all" else f"{flags.split} split"
    return f"{kind} of {Path(flags.config).stem}, {images}, with the model {Path(model).name}"


def report_output(path: Path | None, kind: str) -> Output:
    """For a page whose `title` is of this kind."""
    return Output(path, rb"(?s)<!doctype html>.{0,400}<title>%b of " % kind.encode())


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    if not rows:
        write_text(path, "")
        return
    with csv_rows(path) as write_row:
        for row in rows:
            write_row(row)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
