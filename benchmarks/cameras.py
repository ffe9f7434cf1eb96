"""Fixed cameras from two public data sets, each with earlier frames to label and later ones to score.

Beijing-BRT was collected and labelled by XMU-smartdsp, and SCUT-HEAD by HCIILAB.
"""

import collections
import dataclasses
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import scipy.io
import scipy.signal
from PIL import Image

from tfds_builders.common.density import Points
from tfds_builders.common.threads import ordered_map, usable_cores

# SCUT-HEAD says a frame's room and day only in its pixels. These are a frame that shows each caption, and its box.
_ROOMS = {"401": (0, (1110, 652, 1197, 692)), "403": (650, (1103, 647, 1190, 687))}
_DAYS = {"22": (0, (103, 38, 218, 78)), "23": (200, (96, 39, 211, 79))}
_SEARCH_MARGIN = 40
# A frame is used only if its caption is clearly one of these, or clearly none.
_MAX_OVERLAP_OF_NONE, _MIN_OVERLAP, _MIN_LEAD = 0.55, 0.7, 0.05


@dataclasses.dataclass(frozen=True)
class Frame:
    path: Path
    points_xy: Points


@dataclasses.dataclass(frozen=True)
class Camera:
    earlier: list[Frame]
    later: list[Frame]


def write_folder(frames: Iterable[Frame], folder: Path) -> Path:
    """As a user would have labelled them."""
    folder.mkdir(parents=True)
    for frame in frames:
        shutil.copy(frame.path, folder)
        np.savetxt(folder / f"{frame.path.stem}.txt", frame.points_xy, fmt="%.1f")
    return folder


def bus_platforms(root: Path) -> dict[str, Camera]:
    """A file's name is its platform and its time. The last third of each platform's frames is the later part."""
    cameras = {}
    for platform in "12":
        frames = [
            Frame(path, scipy.io.loadmat(path.parents[1] / "ground_truth" / f"{path.stem}.mat")["loc"].reshape(-1, 2))
            for path in sorted(root.glob(f"*/frame/{platform}-*.jpg"), key=lambda path: path.name)
        ]
        cameras[f"platform-{platform}"] = Camera(frames[: 2 * len(frames) // 3], frames[2 * len(frames) // 3 :])
    return cameras


def classrooms(root: Path) -> dict[str, Camera]:
    """Rooms 401 and 403 on two days. `other-rooms` holds the rest, in the order of their names."""
    paths = sorted(root.glob("JPEGImages/PartA_*.jpg"))
    rooms, days = (
        {name: (_white(paths[number], box), box) for name, (number, box) in captions.items()}
        for captions in (_ROOMS, _DAYS)
    )

    def room_and_day(path: Path) -> tuple[str | None, str | None]:
        return _caption(path, rooms), _caption(path, days)

    frames = collections.defaultdict(list)
    for path, (room, day) in zip(paths, ordered_map(room_and_day, paths, usable_cores()), strict=True):
        boxes = ElementTree.parse(root / "Annotations" / f"{path.stem}.xml").iter("bndbox")
        corners = [[float(box.findtext(key, "")) for key in ("xmin", "ymin", "xmax", "ymax")] for box in boxes]
        frames[room, room and day].append(Frame(path, np.reshape(corners, (-1, 2, 2)).mean(axis=1)))
    others = frames[None, None]
    return {f"room-{room}": Camera(frames[room, "22"], frames[room, "23"]) for room in _ROOMS} | {
        "other-rooms": Camera(others[: len(others) // 2], others[len(others) // 2 :])
    }


def _white(path: Path, box: Iterable[int]) -> np.ndarray:
    """Within a box of the frame at 1280x720."""
    with Image.open(path) as frame:
        region = np.multiply(tuple(box), np.tile(np.divide(frame.size, (1280, 720)), 2))
        left, top, right, bottom = box
        pixels = frame.convert("RGB").resize((right - left, bottom - top), box=tuple(region))
    return (np.asarray(pixels).min(axis=2) > 190).astype(np.float32)


def _caption(path: Path, captions: Mapping[str, tuple[np.ndarray, tuple[int, ...]]]) -> str | None:
    """The one whose white pixels overlap the frame's best, by Dice's measure, at any small shift."""
    _, box = next(iter(captions.values()))
    white = _white(
        path, np.clip(np.add(box, np.repeat([-_SEARCH_MARGIN, _SEARCH_MARGIN], 2)), 0, [1280, 720] * 2).tolist()
    )
    overlaps = {}
    for name, (shape, _) in captions.items():
        common, own = (scipy.signal.correlate(white, kernel, "valid", "fft") for kernel in (shape, np.ones_like(shape)))
        overlaps[name] = (2 * common / (own + shape.sum())).max()
    second, best = sorted(overlaps, key=overlaps.__getitem__)
    if overlaps[best] < _MAX_OVERLAP_OF_NONE:
        return None
    return best if overlaps[best] > max(_MIN_OVERLAP, overlaps[second] + _MIN_LEAD) else "unclear"
