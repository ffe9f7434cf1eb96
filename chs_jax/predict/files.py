"""Counts the people in picture and video files."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path

from PIL import Image

from chs_jax.predict import video
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from chs_jax.predict.regions import Polygon
from tfds_builders.common.errors import InputError
from tfds_builders.common.threads import ordered_futures, ordered_map
from tfds_builders.images import read_image


@dataclasses.dataclass(frozen=True)
class Result:
    """The count of one picture, or of one frame of a video."""

    path: Path
    picture: Image.Image
    prediction: Prediction
    # People in each named region.
    regions: dict[str, float]
    # None for a picture.
    frame: video.Frame | None = None


@dataclasses.dataclass(frozen=True)
class FileCounter:
    counter: Counter
    regions: Mapping[str, Polygon] = dataclasses.field(default_factory=dict)
    # Seconds between the frames that are counted. 0: all of them.
    interval: float = 0
    # Runs on the counting threads, in any order, before each result is yielded.
    prepare: Callable[[Result], None] = lambda result: None

    def count(self, paths: Iterable[Path]) -> Generator[tuple[Path, Iterator[Result]], None, None]:
        """Yields each file in order, with its results. Reading those raises the file's error, and spares the others."""
        for are_videos, group in itertools.groupby(paths, video.is_video):
            if are_videos:
                for path in group:
                    with contextlib.closing(self._count_video(path)) as results:
                        yield path, results
            else:
                pictures = list(group)
                with contextlib.closing(ordered_futures(self._count, pictures, self.counter.threads)) as futures:
                    for path, future in zip(pictures, futures, strict=True):
                        yield path, (own.result() for own in [future])

    def _count(self, path: Path, frame: video.Frame | None = None) -> Result:
        picture = frame.picture if frame else read_image(path)
        try:
            prediction = self.counter.predict(picture)
            regions = {name: prediction.count_in(polygon, f"region {name!r}") for name, polygon in self.regions.items()}
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        self.prepare(result := Result(path, picture, prediction, regions, frame))
        return result

    def _count_video(self, path: Path) -> Generator[Result, None, None]:
        frames = video.read_frames(path, self.interval)
        frames = _of_one_size(frames, path) if self.regions else frames
        yield from ordered_map(functools.partial(self._count, path), frames, self.counter.threads)


def _of_one_size(frames: Iterable[video.Frame], path: Path) -> Iterator[video.Frame]:
    sizes = set()
    for frame in frames:
        sizes.add(frame.picture.size)
        if len(sizes) > 1:
            raise InputError(
                f"{path}: its size changes at {frame.seconds:.1f} seconds, so the regions no longer fit. "
                "Cut the video there, or convert it to one size."
            )
        yield frame
