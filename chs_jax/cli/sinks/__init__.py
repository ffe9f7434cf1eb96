"""The output formats of `chs predict`. Each is a `Sink`, and `chosen_sinks` maps the flags to them."""

import argparse
from collections.abc import Mapping, Sequence

from chs_jax.cli.sinks.base import Sink
from chs_jax.cli.sinks.drawings import DrawingSink
from chs_jax.cli.sinks.printed import JsonSink, TextSink
from chs_jax.cli.sinks.table import TableSink
from chs_jax.predict.regions import Region
from chs_jax.streams import Source


def chosen_sinks(flags: argparse.Namespace, paths: Sequence[Source], regions: Mapping[str, Region]) -> list[Sink]:
    """The printed line comes last, so that all that it reports has been written."""
    sinks: list[Sink] = []
    if flags.heatmaps:
        sinks.append(DrawingSink(flags.heatmaps, paths, regions, points=flags.points))
    if flags.csv:
        sinks.append(TableSink(flags.csv, paths, points=flags.points))
    return [*sinks, JsonSink(flags.heatmaps, points=flags.points) if flags.json else TextSink(points=flags.points)]
