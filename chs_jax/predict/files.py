"""Counts the people in pictures, videos and streams."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from PIL import Image

from chs_jax.predict import video
from chs_jax.predict.answers import RegionCount, count_regions
from chs_jax.predict.counter import Counter
from chs_jax.predict.live import read_stream
from chs_jax.predict.prediction import Prediction
from chs_jax.predict.regions import Region
from chs_jax.predict.smoothing import Smoother
from chs_jax.streams import Source, Stream
from tfds_builders.common.errors import InputError, errors_about
from tfds_builders.common.threads import ordered_futures, ordered_map
from tfds_builders.images import read_image


@dataclasses.dataclass(frozen=True)
class Result:
    """The count of one picture, or of one frame of a video."""

    path: Source
    picture: Image.Image
    prediction: Prediction
    regions: dict[str, RegionCount]
    # None for a picture.
    frame: video.Frame | None = None


@dataclasses.dataclass(frozen=True)
class FileCounter:
    counter: Counter
    regions: Mapping[str, Region] = dataclasses.field(default_factory=dict)
    # Seconds between the frames that are counted. 0: all of them.
    interval: float = 0
    # The time constant of a video's moving average, in seconds. 0: each frame stands alone.
    smoothing: float = 0
    # Runs on worker threads, in any order, before each result is yielded.
    prepare: Callable[[Result], None] = lambda result: None

    def count(self, paths: Iterable[Source]) -> Generator[tuple[Source, Iterator[Result]]]:
        """Yields each file in order, with its results. Reading those raises the file's error, and spares the others."""
        for are_videos, group in itertools.groupby(paths, video.is_video):
            if are_videos:
                for path in group:
                    with contextlib.closing(self._count_video(path)) as results:
                        yield path, results
            else:
                pictures = cast(list[Path], list(group))
                with contextlib.closing(ordered_futures(self._count, pictures, self.counter.threads)) as futures:
                    for path, future in zip(pictures, futures, strict=True):
                        yield path, (own.result() for own in [future])

    def _count(self, path: Path) -> Result:
        picture = read_image(path)
        return self._result(path, picture, self._predict(path, picture))

    def _count_video(self, path: Source) -> Generator[Result]:
        each: Any = functools.partial(ordered_map, threads=self.counter.threads)
        if isinstance(path, Stream):  # Reading ahead would make its frames wait.
            reading, each = read_stream(path, self.interval), map
        else:
            reading = video.read_frames(path, self.interval)
        with contextlib.closing(reading):
            frames, smooth = _of_one_size(reading, path) if self.regions else reading, Smoother(self.smoothing)
            counted = each(lambda frame: (frame, self._predict(path, frame.picture)), frames)
            smoothed = ((frame.picture, smooth(prediction, frame.seconds), frame) for frame, prediction in counted)
            yield from each(lambda parts: self._result(path, *parts), smoothed)

    def _predict(self, path: Source, picture: Image.Image) -> Prediction:
        with errors_about(path):
            return self.counter.predict(picture)

    def _result(
        self, path: Source, picture: Image.Image, prediction: Prediction, frame: video.Frame | None = None
    ) -> Result:
        with errors_about(path):
            result = Result(path, picture, prediction, count_regions(prediction, self.regions), frame)
        self.prepare(result)
        return result


def _of_one_size(frames: Iterable[video.Frame], path: Source) -> Iterator[video.Frame]:
    sizes = set()
    for frame in frames:
        sizes.add(frame.picture.size)
        if len(sizes) > 1:
            raise InputError(
                f"{path}: its size changes at {frame.seconds:.1f} seconds, so the regions no longer fit. "
                "Cut the video there, or convert it to one size."
            )
        yield frame
