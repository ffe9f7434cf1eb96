"""Reads video frame by frame, and writes the overlay video and the plot of a count over time."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from tfds_builders.errors import InputError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv", ".3gp")
_TICK = Fraction(1, 90_000)


class Frame(NamedTuple):
    number: int
    seconds: float
    picture: Image.Image


def read_frames(path: str | os.PathLike[str], interval: float = 0) -> Iterator[Frame]:
    """Yields every frame upright, or with `interval` the first in each stretch of that many seconds."""
    av = _pyav()
    try:
        # FFmpeg would read a name with a colon in it as a protocol.
        with Path(path).open("rb") as file, av.open(file, "r") as container:
            if not container.streams.video:
                raise InputError(f"{path}: there is no video in it.")
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            start, last_stretch, number = None, -1, -1
            for number, frame in enumerate(_decode(container, stream, path)):
                seconds = number / float(stream.guessed_rate or 25) if frame.time is None else frame.time
                start = seconds if start is None else start
                stretch = math.floor((seconds - start) / interval + 1e-6) if interval else number
                if stretch > last_stretch:
                    last_stretch = stretch
                    yield Frame(number, seconds - start, _upright(frame, stream.sample_aspect_ratio or Fraction(1)))
            if number < 0:
                raise InputError(f"{path}: the video has no frames.")
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path}: cannot be read as video ({error.strerror}).") from error


def _decode(container: Any, stream: Any, path: str | os.PathLike[str]) -> Iterator[Any]:
    for packet in container.demux(stream):
        if packet.is_corrupt:  # FFmpeg would carry on, and a video cut short would pass for a whole one.
            raise InputError(f"{path}: the video is damaged or cut short.")
        yield from packet.decode()


def _upright(frame: Any, pixel_aspect: Fraction) -> Image.Image:
    picture = Image.fromarray(frame.to_ndarray(format="rgb24", width=round(frame.width * pixel_aspect)))
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


class VideoWriter(contextlib.AbstractContextManager["VideoWriter"]):
    """Writes H.264, showing each picture at its own time. The first picture sets the size."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stream: Any = None
        self._last_tick = -1

    def write(self, picture: Image.Image, seconds: float) -> None:
        if self._stream is None:
            container = _pyav().open(f"file:{self._path}", "w")
            self._stream = container.add_stream("libx264", options={"preset": "veryfast", "bf": "0"})
            encoder = self._stream.codec_context
            encoder.width, encoder.height = (size + size % 2 for size in picture.size)
            encoder.time_base = _TICK
        frame = _pyav().VideoFrame.from_image(picture)
        self._last_tick = max(self._last_tick + 1, round(seconds / _TICK))
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._stream.container.mux(self._stream.encode(frame))

    def __exit__(self, *exception: object) -> None:
        if self._stream is not None:
            with self._stream.container as container:
                container.mux(self._stream.encode())


def plot_counts(seconds: Sequence[float], counts: Sequence[float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(seconds, counts, marker="." if len(counts) < 100 else None)
    axes.set(xlabel="Time (s)", ylabel="People", ylim=(0, max(1.1 * max(counts), 1)))
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)


def _pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise InputError("Video needs PyAV, which is the `video` extra: run `pip install av`.") from error
    return av
