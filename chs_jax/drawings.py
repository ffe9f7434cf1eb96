"""How the names of the files that `chs` draws end. Whatever searches a folder for pictures passes over them."""

import enum
from pathlib import PurePath


class Drawing(enum.StrEnum):
    HEATMAP = ".heatmap.png"
    OVERLAY = ".heatmap.mp4"
    PLOT = ".counts.png"
    SAMPLE = ".sample.png"

    @classmethod
    def is_one(cls, path: PurePath) -> bool:
        return path.name.endswith(tuple(cls))
