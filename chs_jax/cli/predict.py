"""chs predict"""

import argparse
import contextlib
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from chs_jax.cli.media import find_media
from chs_jax.cli.outputs import guard_outputs
from chs_jax.cli.sinks import Sink, chosen_sinks
from chs_jax.predict.counter import load
from chs_jax.predict.files import FileCounter, Result
from chs_jax.predict.regions import read_regions
from chs_jax.predict.video import is_video
from chs_jax.streams import Source
from tfds_builders.common.errors import InputError

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> int:
    paths = find_media(flags.paths)
    regions = read_regions(flags.regions) if flags.regions else {}
    sinks = chosen_sinks(flags, paths, regions)
    inputs = [path for path in (*paths, flags.regions) if isinstance(path, Path)]
    guard_outputs([output for sink in sinks for output in sink.outputs], inputs)
    counter = load(flags.model, precision=flags.precision, encoder_weights=flags.encoder_weights)
    if counter.model.mask:
        log.info("This model counts only inside the mask that it was trained with.")

    def prepare(result: Result) -> None:
        for sink in sinks:
            sink.prepare(result)

    total, failures = None if any(map(is_video, paths)) else len(paths), 0
    with contextlib.ExitStack() as stack:
        for sink in sinks:
            stack.enter_context(sink.during_command())
        files = stack.enter_context(
            contextlib.closing(FileCounter(counter, regions, flags.interval, flags.smooth, prepare).count(paths))
        )
        bar = stack.enter_context(tqdm(None, "Counting", total, leave=False, unit="image", disable=total == 1 or None))
        for path, results in files:
            try:
                _write_file(path, results, sinks, bar)
            except InputError as error:
                log.error("%s", error)
                failures += 1
                bar.update()
    if failures:
        log.error("%d of %d files could not be counted in full.", failures, len(paths))
    return 1 if failures else 0


def _write_file(path: Source, results: Iterable[Result], sinks: Sequence[Sink], bar: tqdm) -> None:
    with contextlib.ExitStack() as stack:
        for sink in sinks:
            stack.enter_context(sink.during_file(path))
        for result in results:
            for sink in sinks:
                sink.write(result)
            bar.update()
