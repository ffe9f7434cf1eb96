"""Writes the overlay video, and the plot of counts over time."""

import array
import collections
import contextlib
import math
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from chs_jax.predict.video import Frame, pyav

_TICK = Fraction(1, 90_000)


class VideoWriter(contextlib.AbstractContextManager["VideoWriter"]):
    """Writes H.264, showing each picture at its own time. The first picture sets the size."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stream: Any = None
        self._last_tick = -1

    def write(self, picture: Image.Image, seconds: float) -> None:
        if self._stream is None:
            # In fragments until it is closed, so that what a killed process leaves can be played.
            options = {"movflags": "hybrid_fragmented"}
            container = pyav().open(f"file:{self._path}", "w", format="mp4", container_options=options)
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


class CountPlot:
    """A line for the whole picture and one for each region. They break where a stream was lost."""

    def __init__(self) -> None:
        self._seconds, self._totals = array.array("d"), array.array("d")
        self._regions: dict[str, array.array[float]] = collections.defaultdict(lambda: array.array("d"))
        self._time_label = "Time (s)"

    def add(self, frame: Frame, total: float, regions: Mapping[str, float]) -> None:
        if frame.clock and not self._seconds:
            self._time_label = f"Seconds since {frame.clock:%Y-%m-%d %H:%M:%S}"
        if frame.gap:
            self._append(frame.seconds, math.nan, dict.fromkeys(regions, math.nan))
        self._append(frame.seconds, total, regions)

    def _append(self, seconds: float, total: float, regions: Mapping[str, float]) -> None:
        self._seconds.append(seconds)
        self._totals.append(total)
        for name, people in regions.items():
            self._regions[name].append(people)

    def save(self, path: Path) -> None:
        """Writes nothing if there are no counts."""
        if not self._seconds:
            return
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 3.5), layout="constrained")
        axes, marker = figure.subplots(), "." if len(self._seconds) < 100 else None
        lines = axes.plot(self._seconds, self._totals, "black", marker=marker)
        for counts in self._regions.values():
            lines += axes.plot(self._seconds, counts, marker=marker)
        if self._regions:
            legend = figure.legend(lines, ["Whole picture", *self._regions], loc="outside right upper")
            for text in legend.get_texts():
                text.set_parse_math(False)  # A name may hold dollar signs.
        axes.set(xlabel=self._time_label, ylabel="People", ylim=(0, max(1.1 * max(self._totals), 1)))
        axes.grid(alpha=0.3)
        figure.savefig(path, format="png", dpi=120)
