"""A heat map for each picture, and an overlay and a plot for each video."""

import array
import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from chs_jax.cli.outputs import Output
from chs_jax.cli.sinks.base import Sink
from chs_jax.drawings import Drawing
from chs_jax.predict.files import Result
from chs_jax.predict.heatmap import draw_heatmap, peak_of
from chs_jax.predict.regions import Polygon
from chs_jax.predict.video import is_video
from chs_jax.predict.video_drawings import VideoWriter, plot_counts
from chs_jax.replacing import replacing


def drawings_of(path: Path, folder: Path) -> list[Path]:
    """Where an input's heat map goes, then for a video its plot. A digest of the path keeps equal names apart."""
    digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:10]
    stem = os.fsencode(path.stem)[:200].decode(errors="ignore")
    endings = (Drawing.OVERLAY, Drawing.PLOT) if is_video(path) else (Drawing.HEATMAP,)
    return [folder / f"{stem}-{digest}{ending}" for ending in endings]


class DrawingSink(Sink):
    def __init__(self, folder: Path, paths: Sequence[Path], outlines: Sequence[Polygon], *, points: bool) -> None:
        super().__init__(points=points)
        self._folder, self._outlines = folder, outlines
        self.outputs = [Output(drawing) for path in paths for drawing in drawings_of(path, folder)]

    @contextlib.contextmanager
    def during_command(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        yield

    @contextlib.contextmanager
    def during_file(self, path: Path) -> Iterator[None]:
        if not is_video(path):
            yield
            return
        self._seconds, self._counts, self._peak = array.array("d"), array.array("d"), 0.0
        overlay, plot = (replacing(target, keep_unfinished=True) for target in drawings_of(path, self._folder))
        with overlay as overlay_draft, plot as plot_draft, VideoWriter(overlay_draft) as self._writer:
            try:
                yield
            finally:
                if self._counts:
                    plot_counts(self._seconds, self._counts, plot_draft)

    def prepare(self, result: Result) -> None:
        if not result.frame:
            with replacing(*drawings_of(result.path, self._folder)) as draft:
                self._draw(result).save(draft, "PNG", compress_level=1)

    def write(self, result: Result) -> None:
        if result.frame:
            self._peak = max(self._peak, peak_of(result.prediction))  # A scale that followed each frame would flicker.
            self._writer.write(self._draw(result, self._peak), result.frame.seconds)
            self._seconds.append(result.frame.seconds)
            self._counts.append(result.prediction.count)

    def _draw(self, result: Result, peak: float | None = None) -> Image.Image:
        points_xy = result.prediction.points_xy if self._has_points else None
        return draw_heatmap(result.picture, result.prediction, peak, self._outlines, points_xy)
