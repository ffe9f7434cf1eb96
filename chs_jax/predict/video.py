"""Reads the frames of a video that are due, upright, each with its number and its time."""

import datetime
import heapq
import math
import os
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from chs_jax.streams import Source, Stream
from tfds_builders.common.errors import InputError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dav"),
    *(".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".ts", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg"),
)
# Past so many bytes without a key frame, packets are decoded rather than held.
_MAX_HELD_BYTES = 2**26
# A video may end so much before the length that its header states.
_LENGTH_TOLERANCE_SECONDS = 0.5


class Frame(NamedTuple):
    number: int
    seconds: float
    picture: Image.Image
    # Of a live stream: when the frame arrived, and the seconds without a connection since the frame before.
    clock: datetime.datetime | None = None
    gap: float = 0.0


def is_video(source: Source) -> bool:
    return isinstance(source, Stream) or source.suffix.lower() in VIDEO_SUFFIXES


def read_frames(path: str | os.PathLike[str], interval: float = 0) -> Generator[Frame]:
    """Yields every frame, or with `interval` the first in each stretch of that many seconds.

    Damage does not stop it. It is raised after the last frame, as is a file that was cut short.
    """
    av = pyav()
    try:
        # FFmpeg would read a name with a colon in it as a protocol.
        with Path(path).open("rb") as file, av.open(file, "r") as container:
            yield from frames_of(container, Path(path), interval)
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path}: cannot be read as video ({error.strerror}).") from error


def frames_of(container: Any, source: Source, interval: float) -> Iterator[Frame]:
    """As `read_frames`, for a recording that PyAV has opened."""
    if not container.streams.video:
        raise InputError(f"{source}: there is no video in it.")
    reader = _Reader(container, interval)
    yield from reader.frames()
    if fault := reader.fault():
        raise InputError(f"{source}: {fault}")


class _Reader:
    """Reads every packet, but decodes only from the key frame before each frame that is due.

    Unlike seeking, that works without an index, keeps the frames' numbers, and notices a clock that restarts.
    """

    def __init__(self, container: Any, interval: float) -> None:
        self._container, self._interval = container, interval
        self._stream = container.streams.video[0]
        self._stream.codec_context.thread_type = "AUTO"
        self._frame_seconds = 1 / float(self._stream.guessed_rate or 25)
        self._clock_restarts = bool(container.format.flags & pyav().format.Flags.ts_discont.value)
        # Of the first frame, by the file's clock. The other times count from it.
        self._start: float | None = None
        self._due = self._latest = self._end_of_file = 0.0
        self._number, self._packets_passed = -1, 0
        # The presentation times of the packets that the decoder holds, as a heap.
        self._in_decoder: list[int] = []
        self._damaged_at: list[float] = []

    def frames(self) -> Iterator[Frame]:
        # The packets not yet decoded: those since the last key frame, and those of the group before.
        current: list[Any] = []
        previous: list[Any] = []
        held_bytes, has_gap = 0, False
        for packet in self._packets():
            if packet.is_keyframe:
                has_gap |= bool(previous)
                self._packets_passed += len(previous)
                previous, current, held_bytes = current, [], 0
            current.append(packet)
            held_bytes += packet.size
            if not (self._may_be_due(packet) or held_bytes > _MAX_HELD_BYTES):
                continue
            # Frames that are shown before a key frame may come after it, and depend on the group before.
            if previous and not packet.is_keyframe:
                self._packets_passed += len(previous)
                previous, has_gap = [], True
            if has_gap:
                self._stream.codec_context.flush_buffers()
                self._packets_passed += len(self._in_decoder)
                self._in_decoder, has_gap = [], False
            for held in previous + current:
                yield from self._decode(held)
            previous, current, held_bytes = [], [], 0
        yield from self._decode(None)

    def fault(self) -> str | None:
        if self._start is None:
            return "the video has no frames."
        stated = 0 if self._clock_restarts else (self._container.duration or 0) / pyav().time_base
        if self._container.format.name == "avi":  # FFmpeg shortens an AVI's length to fit the file.
            stated = self._stream.frames * self._stream.time_base
        if self._end_of_file < stated - max(_LENGTH_TOLERANCE_SECONDS, 2 * self._frame_seconds):
            return f"the video is cut short, at {self._end_of_file:.1f} of {float(stated):.1f} seconds."
        if self._damaged_at:
            return (
                f"the video is damaged in {len(self._damaged_at)} of its packets, first at about "
                f"{self._damaged_at[0]:.1f} seconds. It was counted to its end, but counts there may be wrong."
            )
        return None

    def _packets(self) -> Iterator[Any]:
        """The video's packets. Where its clock starts again, as in joined files, their times go on instead."""
        offset, last_dts = 0, -math.inf
        for packet in self._container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None:
                self._end_of_file = max(self._end_of_file, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not self._stream or not packet.size:
                continue
            if packet.dts is not None:
                if packet.dts + offset < last_dts:
                    offset = int(last_dts) + round(self._frame_seconds / packet.time_base) - packet.dts
                last_dts = packet.dts = packet.dts + offset
            if packet.pts is not None:
                packet.pts += offset
            if packet.is_corrupt:
                self._note_damage(packet)
            yield packet

    def _may_be_due(self, packet: Any) -> bool:
        if self._start is None or packet.pts is None:
            return True
        return packet.pts * packet.time_base - self._start >= self._due

    def _decode(self, packet: Any) -> Iterator[Frame]:
        """None drains the decoder."""
        if packet and packet.pts is not None and not packet.is_discard:
            heapq.heappush(self._in_decoder, packet.pts)
        try:
            decoded = self._stream.codec_context.decode(packet)
        except pyav().InvalidDataError:
            if self._start is not None:  # A recording may begin between key frames.
                self._note_damage(packet)
            return
        for frame in decoded:
            seconds = self._advance(frame)
            if seconds >= self._due:
                if self._interval:
                    self._due = (math.floor(seconds / self._interval + 1e-5) + 1 - 1e-6) * self._interval
                if frame.is_corrupt:
                    self._note_damage(None)
                yield Frame(self._number, seconds, upright_picture(frame, self._stream.sample_aspect_ratio))

    def _advance(self, frame: Any) -> float:
        """Numbers the frame, and returns its time."""
        while self._in_decoder and frame.pts is not None and self._in_decoder[0] <= frame.pts:
            heapq.heappop(self._in_decoder)
            self._packets_passed += 1
        self._number = max(self._number + 1, self._packets_passed - 1 if self._interval else 0)
        clock = None if frame.pts is None else float(frame.pts * self._stream.time_base)
        if self._start is None:
            self._start = clock or 0.0
        elif clock is None or clock - self._start <= self._latest:
            self._latest += self._frame_seconds
        else:
            self._latest = clock - self._start
        return self._latest

    def _note_damage(self, packet: Any) -> None:
        has_time = packet and packet.pts is not None and self._start is not None
        self._damaged_at.append(float(packet.pts * packet.time_base - self._start) if has_time else self._latest)


def upright_picture(frame: Any, pixel_aspect: Fraction | None) -> Image.Image:
    pixels = frame.to_ndarray(format="rgb24", width=round(frame.width * (pixel_aspect or 1)))
    if (stored := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # The matrix shows the pixel (x, y) at (ax + cy, bx + dy).
        (a, b), (c, d) = np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return Image.fromarray(pixels)


def pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise InputError("Video needs PyAV, which is the `video` extra: run `pip install av`.") from error
    return av
