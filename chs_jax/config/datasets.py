"""The data sets that a config names."""

from ml_collections import ConfigDict

from chs_jax.config.checks import fields_of
from chs_jax.data import datasets
from tfds_builders.builder import CrowdBuilder
from tfds_builders.records import Recipe


def prepared_builders(data: ConfigDict) -> list[CrowdBuilder]:
    settings = fields_of(Recipe, data)
    return [datasets.prepare(name, source=data.source, cache=data.cache, **settings) for name in data.datasets]
