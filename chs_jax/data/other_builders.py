"""Reads any TFDS data set that has `image` and `points`, and perhaps `density`, `count` and `name`, as ours do."""

from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from chs_jax.data.decoded import DecodedImage
from tfds_builders.common.buckets import storage_path
from tfds_builders.common.density import Points, density_map, look_like_fractions, rebin
from tfds_builders.common.errors import InputError
from tfds_builders.images import open_image, read_image
from tfds_builders.preparing.placement import Header, Labels, check_units_and_axes
from tfds_builders.preparing.records import IndexEntry, Recipe, refuse_mostly_outside, short_digest, stray_points

_RANDOM_ACCESS = (tfds.core.FileFormat.ARRAY_RECORD, tfds.core.FileFormat.PARQUET)


def prepared_other(
    kind: type[tfds.core.DatasetBuilder], part: str, source: str | None, cache: str | None
) -> tfds.core.DatasetBuilder:
    if part and part not in kind.builder_configs:
        raise InputError(f"{kind.name} has no part {part!r}. Choose from {list(kind.builder_configs)}.")
    builder = kind(config=part or None, data_dir=cache and storage_path(cache))
    features = builder.info.features if isinstance(builder.info.features, tfds.features.FeaturesDict) else {}
    has_points = "points" in features and tuple(features["points"].shape) == (None, 2)
    if not (has_points and "image" in features and isinstance(features["image"], tfds.features.Image)):
        raise InputError(
            f"data.datasets: {builder.name} needs the features `image`, a tfds.features.Image, and `points`, of shape "
            "(None, 2)."
        )
    if not builder.is_prepared():
        config = tfds.download.DownloadConfig(manual_dir=source, try_download_gcs=False)
        builder.download_and_prepare(download_config=config, file_format="array_record")
    if builder.info.file_format not in _RANDOM_ACCESS:
        raise InputError(
            f"{builder.data_dir} is in a format that cannot be read out of order. To prepare it again as ArrayRecord, "
            "give another folder with `data_dir=DIR`."
        )
    return builder


class OtherRecords:
    """Such a data set has no index, so making one reads every record. The recipe is applied as each is decoded."""

    def __init__(self, builder: tfds.core.DatasetBuilder, split: str, recipe: Recipe) -> None:
        self._source, self._recipe = builder.as_data_source(split), recipe
        encoded = builder.as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})
        indexed = [_index(encoded[position], position, builder.name) for position in range(len(encoded))]
        self.entries = [entry for entry, _ in indexed]
        check_units_and_axes([labels for _, labels in indexed], on_stored=True)
        refuse_mostly_outside(self.entries, builder.name)

    def decode(self, position: int) -> DecodedImage:
        record = self._source[position]
        stored = read_image(record["image"])
        picture = self._recipe.resize_rule.apply(stored)
        points_xy = _points(record) / stored.size * picture.size
        if "density" in record:
            density = rebin(np.atleast_3d(record["density"])[..., 0].astype(np.float32), picture.size[::-1])
        else:
            density = density_map(points_xy, picture.size, self._recipe.sigma, self._recipe.kernel)
        return DecodedImage(np.asarray(picture), points_xy.astype(np.float32), density)


def _points(record: dict[str, Any]) -> Points:
    return np.asarray(record["points"], np.float64).reshape(-1, 2)


def _index(record: dict[str, Any], position: int, dataset: str) -> tuple[IndexEntry, Labels]:
    name = record["name"].decode(errors="backslashreplace") if "name" in record else str(position)
    points_xy, title = _points(record), f"{dataset}, image {name}"
    if look_like_fractions(points_xy) or not np.isfinite(points_xy).all():
        raise InputError(f"{title}: `points` must be x, y in pixels, not fractions of the image or NaN.")
    with open_image(record["image"], title) as image:
        size_wh = image.size
    digests = short_digest(record["image"]), short_digest(points_xy.tobytes())
    count = int(record.get("count", len(points_xy)))
    if count < len(points_xy):
        raise InputError(f"{title} has {len(points_xy)} `points`, but a `count` of {count}.")
    entry = IndexEntry(name, count, *stray_points(points_xy, size_wh), size_wh[0], *digests)
    return entry, Labels(title, points_xy, Header(size_wh, 1), None)
