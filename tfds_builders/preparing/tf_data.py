"""Feeds `tf.data` from ArrayRecord files, which TFDS itself offers only as a data source."""

from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import example_parser
from tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow as tf


def dataset_from_records(
    builder: tfds.core.DatasetBuilder, split: str, decoders: Any, read_config: tfds.ReadConfig, *, shuffle: bool
) -> Any:
    records = builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
    features = builder.info.features
    if isinstance(decoders, tfds.decode.PartialDecoding):
        features, decoders = decoders.extract_features(features), decoders.decoders
    parser = example_parser.ExampleParser(features.get_serialized_info())

    def read(position: Any) -> Any:
        record = tf.numpy_function(records.__getitem__, [position], tf.string, stateful=False)
        return features.decode_example(parser.parse_example(tf.ensure_shape(record, [])), decoders=decoders)

    positions = tf.data.Dataset.range(len(records))
    if context := read_config.input_context:
        positions = positions.shard(context.num_input_pipelines, context.input_pipeline_id)
    if shuffle:
        positions = positions.shuffle(len(records), read_config.shuffle_seed)
    return positions.map(read, num_parallel_calls=tf.data.AUTOTUNE)
