"""chs prepare"""

import argparse
import json
import logging

from chs_jax.config.datasets import prepared_builders
from chs_jax.config.loading import load_config
from chs_jax.data.preview import draw_samples
from tfds_builders.records import UNLABELLED, Entry

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    data = load_config(flags.config, flags.overrides).data
    builders = prepared_builders(data)
    entries: dict[str, list[Entry]] = {}
    for builder in builders:
        log.info("Prepared in %s", builder.data_dir)
        for split, own in builder.index.items():
            entries.setdefault(split, []).extend(own)
    found = {split: _totals(own, labelled=split != UNLABELLED) for split, own in entries.items()}
    if flags.json:
        print(json.dumps(found))
    else:
        print(f"{'split':<12}{'images':>8}{'heads':>11}{'outside':>9}{'repeats':>9}")
        for split, totals in found.items():
            cells = ("-" if total is None else f"{total:,}" for total in totals.values())
            print("{:<12}{:>8}{:>11}{:>9}{:>9}".format(split, *cells))
    if flags.samples:
        log.info("Drew %d samples in %s", draw_samples(builders, flags.samples, data.mask), flags.samples)


def _totals(entries: list[Entry], *, labelled: bool) -> dict[str, int | None]:
    fields = ("heads", "outside", "repeats")
    totals = {field: sum(getattr(entry, field) for entry in entries) if labelled else None for field in fields}
    return {"images": len(entries), **totals}
