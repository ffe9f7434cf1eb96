"""The data sets that a config names."""

from ml_collections import ConfigDict

from chs_jax.config.checks import fields_of
from chs_jax.data import datasets
from tfds_builders.builder import CrowdBuilder
from tfds_builders.custom_crowd.folder import Choices
from tfds_builders.records import Recipe


def prepared_builders(data: ConfigDict) -> list[CrowdBuilder]:
    builders = []
    for name in data.datasets:
        settings = fields_of(Recipe, data)
        if name == "custom_crowd":
            settings |= fields_of(Choices, data)
        builders.append(datasets.prepare(name, source=data.source, cache=data.cache, **settings))
    return builders
