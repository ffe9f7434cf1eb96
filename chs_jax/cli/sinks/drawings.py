"""A heat map for each picture, and an overlay and a plot for each video."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

from chs_jax.cli.outputs import Output
from chs_jax.cli.sinks.base import Sink
from chs_jax.drawings import Drawing
from chs_jax.predict.files import Result
from chs_jax.predict.heatmap import draw_heatmap, peak_of
from chs_jax.predict.regions import Region
from chs_jax.predict.video import is_video
from chs_jax.predict.video_drawings import CountPlot, VideoWriter
from chs_jax.replacing import replacing
from chs_jax.streams import Source, Stream

# A video's colour scale is set by its first frame, which may be empty. So it ends no lower than a crowd of this size.
_FEWEST_PEOPLE_AT_VIDEO_PEAK = 1000


def drawings_of(path: Source, folder: Path) -> list[Path]:
    """Where an input's heat map goes, then for a video its plot. A digest of the path keeps equal names apart."""
    if isinstance(path, Stream):
        identity, name = str(path), re.sub(r"\W+", "-", str(path)).strip("-") or "stdin"
    else:
        identity, name = str(path.resolve()), path.stem
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:10]
    stem = os.fsencode(name)[:200].decode(errors="ignore")
    endings = (Drawing.OVERLAY, Drawing.PLOT) if is_video(path) else (Drawing.HEATMAP,)
    return [folder / f"{stem}-{digest}{ending}" for ending in endings]


class DrawingSink(Sink):
    def __init__(self, folder: Path, paths: Sequence[Source], regions: Mapping[str, Region], *, points: bool) -> None:
        super().__init__(points=points)
        self._folder, self._regions = folder, regions
        self.outputs = [Output(drawing) for path in paths for drawing in drawings_of(path, folder)]

    @contextlib.contextmanager
    def during_command(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        yield

    @contextlib.contextmanager
    def during_file(self, path: Source) -> Iterator[None]:
        if not is_video(path):
            yield
            return
        self._plot, self._peak = CountPlot(), 0.0
        overlay, plot = (replacing(target, keep_unfinished=True) for target in drawings_of(path, self._folder))
        with overlay as overlay_draft, plot as plot_draft, VideoWriter(overlay_draft) as self._writer:
            try:
                yield
            finally:
                self._plot.save(plot_draft)

    def prepare(self, result: Result) -> None:
        if not result.frame:
            with replacing(*drawings_of(result.path, self._folder)) as draft:
                self._draw(result).save(draft, "PNG", compress_level=1)

    def write(self, result: Result) -> None:
        if result.frame:
            self._peak = self._peak or peak_of(result.prediction, _FEWEST_PEOPLE_AT_VIDEO_PEAK)
            self._writer.write(self._draw(result, self._peak), result.frame.seconds)
            people = {name: own.people for name, own in result.regions.items()}
            self._plot.add(result.frame, result.prediction.count, people)

    def _draw(self, result: Result, peak: float | None = None) -> Image.Image:
        points_xy = result.prediction.points_xy if self._has_points else None
        outlines = {f"{name}: {result.regions[name]}": own.corners_xy for name, own in self._regions.items()}
        return draw_heatmap(result.picture, result.prediction, peak, outlines, points_xy)
