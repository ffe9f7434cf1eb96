"""What the headers of a table's columns mean."""

import re
from collections.abc import Sequence

from tfds_builders.annotations.base import FRACTIONS, PERCENTAGES

# The headers that each column goes by, best first, without case, spaces, punctuation or unit.
_HEADERS = {
    "image": "image imagename imagefile imagepath filename file filepath path img imgname photo imageid name",
    "x": "x posx xpos xcoord xcoordinate positionx pointx headx axis1",
    "y": "y posy ypos ycoord ycoordinate positiony pointy heady axis0",
    "centre x": "cx xc xcenter xcentre centerx centrex",
    "centre y": "cy yc ycenter ycentre centery centrey",
    "left": "xmin x1 xtl left bboxx",
    "top": "ymin y1 ytl top bboxy",
    "right": "xmax x2 xbr right",
    "bottom": "ymax y2 ybr bottom",
    "width": "width w boxwidth bboxwidth bboxw",
    "height": "height h boxheight bboxheight bboxh",
    "image width": "imagewidth imgwidth imagew imgw framewidth originalwidth",
    "image height": "imageheight imgheight imageh imgh frameheight originalheight",
    "label": "label labelname class classname category categoryname type kind object objecttype tag cls classid "
    "categoryid labelid labels",
    "split": "split subset set partition",
}
_UNITS = {
    "%|percent(age)?|pct": PERCENTAGES,
    "norm(ali[sz]ed)?|rel(ative)?|frac(tion)?": FRACTIONS,
    "px|pixels?": None,
}


def plain(header: str) -> str:
    text = re.sub("[^a-z0-9%]", "", header.lower())
    return re.sub(f"^({'|'.join(_UNITS)})(?=[xy]$)|(in)?({'|'.join(_UNITS)})$", "", text) or text


def find_columns(header: Sequence[str], *, is_for_one_image: bool = False) -> dict[str, int]:
    """Each known column's position. A table of a model's results has none."""
    names = list(map(plain, header))
    if "predicted" in names:
        return {}
    found = {column: [name for name in known.split() if name in names] for column, known in _HEADERS.items()}
    # `name` is the image's where nothing else says which image is meant.
    if "name" in names and (is_for_one_image or len(found["image"]) > 1):
        found["image"].remove("name")
        found["label"].append("name")
    if not (found["x"] or found["y"]) and "row" in names:
        found["x"], found["y"] = [name for name in ("col", "column") if name in names], ["row"]
    return {column: names.index(own[0]) for column, own in found.items() if own}


def relative_size(header: str) -> tuple[float, float] | None:
    """The size of the image in the unit that a header names, unless that is the pixel."""
    unit = re.sub("[^a-z0-9%]", "", header.lower()).replace(plain(header), "", 1).removeprefix("in")
    return next((size_wh for pattern, size_wh in _UNITS.items() if re.fullmatch(pattern, unit)), None)
