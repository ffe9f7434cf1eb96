"""Writes the overlay video, and the plot of a count over time."""

import contextlib
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from chs_jax.predict.video import pyav

_TICK = Fraction(1, 90_000)


class VideoWriter(contextlib.AbstractContextManager["VideoWriter"]):
    """Writes H.264, showing each picture at its own time. The first picture sets the size."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stream: Any = None
        self._last_tick = -1

    def write(self, picture: Image.Image, seconds: float) -> None:
        if self._stream is None:
            container = pyav().open(f"file:{self._path}", "w", format="mp4")
            self._stream = container.add_stream("libx264", options={"preset": "veryfast", "bf": "0"})
            encoder = self._stream.codec_context
            encoder.width, encoder.height = (size + size % 2 for size in picture.size)
            encoder.time_base = _TICK
        frame = pyav().VideoFrame.from_image(picture)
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
    figure.savefig(path, format="png", dpi=120)
