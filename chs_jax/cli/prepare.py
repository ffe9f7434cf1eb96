"""chs prepare"""

import argparse
import json
import logging

from chs_jax.cli.previews import draw_samples
from chs_jax.config.datasets import prepared_datasets
from chs_jax.config.loading import load_config
from tfds_builders.preparing.records import UNLABELLED, IndexEntry

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    config = load_config(flags.config, flags.overrides)
    datasets = prepared_datasets(config)
    entries: dict[str, list[IndexEntry]] = {}
    for dataset in datasets:
        log.info("Prepared in %s", dataset.folder)
        for split, items in dataset.splits.items():
            entries.setdefault(split, []).extend(item.entry for item in items)
    found = {split: _totals(own, labelled=split != UNLABELLED) for split, own in entries.items()}
    if flags.json:
        print(json.dumps(found))
    else:
        print(f"{'split':<12}{'images':>8}{'heads':>11}{'outside':>9}{'repeats':>9}")
        for split, totals in found.items():
            cells = ("-" if total is None else f"{total:,}" for total in totals.values())
            print("{:<12}{:>8}{:>11}{:>9}{:>9}".format(split, *cells))
    if flags.samples:
        log.info("Drew %d samples in %s", draw_samples(datasets, flags.samples, config.data.mask), flags.samples)


def _totals(entries: list[IndexEntry], *, labelled: bool) -> dict[str, int | None]:
    fields = ("heads", "outside", "repeats")
    totals = {field: sum(getattr(entry, field) for entry in entries) if labelled else None for field in fields}
    return {"images": len(entries), **totals}
