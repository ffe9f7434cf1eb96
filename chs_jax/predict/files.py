"""Counts the people in files and folders, carrying on past those that cannot be read."""

import array
import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from chs_jax.predict import video
from chs_jax.predict.counter import Counter
from chs_jax.predict.heatmap import draw_heatmap, peak_of
from chs_jax.predict.prediction import Prediction
from chs_jax.predict.regions import Polygon
from chs_jax.predict.video_drawings import VideoWriter, plot_counts
from chs_jax.replacing import replacing
from tfds_builders.errors import InputError
from tfds_builders.images import IMAGE_SUFFIXES, Drawing, read_image
from tfds_builders.parallel import ordered_map
from tfds_builders.sources import walk

MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *video.VIDEO_SUFFIXES)

# One picture's or frame's result as JSON, or why there is none.
Outcome = dict[str, Any] | InputError


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.VIDEO_SUFFIXES


def find_media(paths: Iterable[Path]) -> list[Path]:
    """Replaces each folder by the pictures and videos under it, leaving out those that this program drew."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        media = [file for file in walk(path) if file.suffix.lower() in MEDIA_SUFFIXES]
        if not (media := [file for file in media if not Drawing.is_one(file)]):
            raise InputError(f"{path} holds no pictures or videos. Known endings: {' '.join(MEDIA_SUFFIXES)}")
        found += media
    return list(dict.fromkeys(found))


def drawings_of(path: Path, folder: Path) -> list[Path]:
    """Where an input's heat map goes, then for a video its plot. A digest of the path keeps equal names apart."""
    digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:10]
    stem = os.fsencode(path.stem)[:200].decode(errors="ignore")
    endings = (Drawing.OVERLAY, Drawing.PLOT) if is_video(path) else (Drawing.HEATMAP,)
    return [folder / f"{stem}-{digest}{ending}" for ending in endings]


@dataclasses.dataclass(frozen=True)
class FileCounter:
    counter: Counter
    regions: Mapping[str, Polygon] = dataclasses.field(default_factory=dict)
    points: bool = False
    heatmaps: Path | None = None
    interval: float = 0

    def count(self, paths: Iterable[Path]) -> Generator[Outcome, None, None]:
        """Streams the outcomes in order."""
        for are_videos, group in itertools.groupby(paths, is_video):
            if not are_videos:
                yield from ordered_map(self._count_picture, group, self.counter.threads)
                continue
            for path in group:
                try:
                    yield from self._count_video(path)
                except InputError as error:
                    yield error

    def _count(self, picture: Image.Image, path: Path) -> tuple[Prediction, dict[str, Any]]:
        try:
            prediction = self.counter.predict(picture)
            return prediction, self._describe(prediction)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def _count_picture(self, path: Path) -> Outcome:
        try:
            picture = read_image(path)
            prediction, result = self._count(picture, path)
        except InputError as error:
            return error
        if self.heatmaps:
            (target,) = drawings_of(path, self.heatmaps)
            with replacing(target) as draft:
                self._draw(picture, prediction).save(draft, "PNG", compress_level=1)
            result["heatmap"] = str(target)
        return {"path": str(path), **result}

    def _count_video(self, path: Path) -> Iterator[Outcome]:
        def count(frame: video.Frame) -> tuple[video.Frame, Prediction, dict[str, Any]]:
            return frame, *self._count(frame.picture, path)

        sizes = set()
        with self._drawing_video(path) as draw:
            for frame, prediction, result in ordered_map(
                count, video.read_frames(path, self.interval), self.counter.threads
            ):
                sizes.add(frame.picture.size)
                if self.regions and len(sizes) > 1:
                    raise InputError(
                        f"{path}: its size changes at {frame.seconds:.1f} seconds, so the regions no longer fit. "
                        "Cut the video there, or convert it to one size."
                    )
                draw(frame, prediction)
                yield {"path": str(path), "frame": frame.number, "time": round(frame.seconds, 6), **result}

    @contextlib.contextmanager
    def _drawing_video(self, path: Path) -> Iterator[Callable[[video.Frame, Prediction], None]]:
        if not self.heatmaps:
            yield lambda *_: None
            return
        seconds, counts, peak = array.array("d"), array.array("d"), 0.0

        def draw(frame: video.Frame, prediction: Prediction) -> None:
            nonlocal peak
            peak = max(peak, peak_of(prediction))  # A scale that followed each frame would flicker.
            writer.write(self._draw(frame.picture, prediction, peak), frame.seconds)
            seconds.append(frame.seconds)
            counts.append(prediction.count)

        overlay, plot = (replacing(target, keep_unfinished=True) for target in drawings_of(path, self.heatmaps))
        with overlay as overlay_draft, plot as plot_draft, VideoWriter(overlay_draft) as writer:
            try:
                yield draw
            finally:
                if counts:
                    plot_counts(seconds, counts, plot_draft)

    def _draw(self, picture: Image.Image, prediction: Prediction, peak: float | None = None) -> Image.Image:
        points_xy = prediction.points_xy if self.points else None
        return draw_heatmap(picture, prediction, peak, self.regions.values(), points_xy)

    def _describe(self, prediction: Prediction) -> dict[str, Any]:
        height, width = prediction.size_hw
        result = {"count": prediction.count, "head_counts": prediction.head_counts, "width": width, "height": height}
        if self.regions:
            result["regions"] = {
                name: prediction.count_in(polygon, f"region {name!r}") for name, polygon in self.regions.items()
            }
        if self.points:
            result["points"] = prediction.points_xy.round(1).tolist()
        return result
