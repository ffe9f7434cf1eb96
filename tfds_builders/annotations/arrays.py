"""One array of x and y for each image, in a MATLAB or NumPy file."""

import array
import io
import re
import tokenize
import zlib
from typing import Any

import numpy as np
import scipy.io

from tfds_builders.annotations.base import Annotation, NotLabelsError
from tfds_builders.common.density import Points
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile


def read(file: SourceFile) -> Annotation:
    names = [file.path.stem, re.sub("^GT_|_(ann|gt|points)$", "", file.path.stem, flags=re.IGNORECASE)]
    marks = array.array("d", np.pad(read_points(file), [(0, 0), (0, 2)]).tobytes())
    return Annotation(names, str(file), marks={"": marks} if marks else {}, ignores_exif=True)


def read_points(file: SourceFile) -> Points:
    stored = _numpy_array(file) if file.path.suffix.lower() == ".npy" else _matlab_array(file)
    if stored.size == 0:
        return np.zeros((0, 2))
    if not _is_points(stored):
        raise InputError(f"{file} holds an array of shape {stored.shape}, not one row of x, y for each head.")
    points_xy = np.array(stored, np.float64, order="C")
    if (faulty := np.flatnonzero(~np.isfinite(points_xy).all(axis=1))).size:
        raise InputError(f"{file}, row {faulty[0] + 1}: {points_xy[faulty[0]]} is not a position. Mend or delete it.")
    return points_xy


def _is_points(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.shape[1:] == (2,)


def _numpy_array(file: SourceFile) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(file.read()), allow_pickle=False)
    except (EOFError, MemoryError, ValueError, tokenize.TokenError) as error:
        raise InputError(f"{file} is damaged, or holds Python objects. Save a plain array of x and y.") from error


def _matlab_array(file: SourceFile) -> np.ndarray:
    """ShanghaiTech's `image_info`, the `annPoints` of UCF-QNRF, UCF-CC-50 and NWPU-Crowd, or the only N x 2 array."""
    data = file.read()
    try:
        contents = scipy.io.loadmat(io.BytesIO(data))
        if "annPoints" in contents:
            return contents["annPoints"]
        if "image_info" in contents:
            return contents["image_info"][0, 0][0, 0]["location"]
    except NotImplementedError as error:
        raise InputError(f"{file} is in MATLAB's v7.3 format. Save it with the '-v7' option.") from error
    except (scipy.io.matlab.MatReadError, LookupError, OSError, TypeError, ValueError, zlib.error) as error:
        raise InputError(f"{file} is damaged, or is no MATLAB file.") from error
    arrays = {name: value for name, value in contents.items() if isinstance(value, np.ndarray)}
    # MATLAB's empty array has no columns either.
    names = [name for name, value in arrays.items() if _is_points(value) or value.shape == (0, 0)]
    if not names:
        raise NotLabelsError(f"{file} holds no array with one row of x, y for each head.")
    if len(names) > 1:
        raise InputError(f"{file} holds several arrays that may be the heads: {names}. Name the right one annPoints.")
    return arrays[names[0]]
