"""MATLAB files: ShanghaiTech's `image_info`, and the `annPoints` of UCF-QNRF, UCF-CC-50 and NWPU-Crowd."""

import array
import io
import re
import zlib

import numpy as np
import scipy.io

from tfds_builders.annotations.base import Annotation
from tfds_builders.density import Points
from tfds_builders.errors import InputError
from tfds_builders.sources import SourceFile


def read(file: SourceFile) -> Annotation:
    names = [file.path.stem, re.sub("^GT_|_ann$", "", file.path.stem, flags=re.IGNORECASE)]
    coordinates = array.array("d", read_points(file).tobytes())
    return Annotation(names, str(file), coordinates={"": coordinates}, ignores_exif=True)


def read_points(file: SourceFile) -> Points:
    data = file.read()
    try:
        contents = scipy.io.loadmat(io.BytesIO(data))
        stored = contents["annPoints"] if "annPoints" in contents else contents["image_info"][0, 0][0, 0]["location"]
        points_xy = np.array(stored, np.float64)
    except NotImplementedError as error:
        raise InputError(f"{file} is in MATLAB's v7.3 format. Save it with the '-v7' option.") from error
    except (scipy.io.matlab.MatReadError, LookupError, OSError, TypeError, ValueError, zlib.error) as error:
        raise InputError(f"{file} is damaged, or holds neither 'annPoints' nor 'image_info'.") from error
    if points_xy.size == 0:
        return np.zeros((0, 2))
    if points_xy.shape[1:] != (2,):
        raise InputError(f"{file} holds an array of shape {points_xy.shape}, not one row of x, y for each head.")
    if (faulty := np.flatnonzero(~np.isfinite(points_xy).all(axis=1))).size:
        raise InputError(f"{file}, row {faulty[0] + 1}: {points_xy[faulty[0]]} is not a position. Mend or delete it.")
    return points_xy
