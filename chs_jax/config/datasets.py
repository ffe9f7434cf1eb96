"""The data sets that a config names."""

import dataclasses

from ml_collections import ConfigDict

from chs_jax.config.sections import read
from chs_jax.data import datasets
from chs_jax.data.prepared import OWN_FOLDER, OWN_UNLABELLED_FOLDER, PreparedImage
from tfds_builders.custom_crowd.folder import LabelChoices
from tfds_builders.preparing.records import UNLABELLED, Recipe


def prepared_datasets(config: ConfigDict) -> list[datasets.Dataset]:
    recipe, choices = (dataclasses.asdict(read(owner, config)) for owner in (Recipe, LabelChoices))
    places = {"source": config.data.source, "cache": config.data.cache}
    return [
        datasets.prepare(name, **places, **recipe, **(choices if name == OWN_FOLDER else {}))
        for name in config.data.datasets
    ]


def prepared_unlabelled(config: ConfigDict) -> list[PreparedImage]:
    if not config.data.unlabelled:
        return []
    recipe = dataclasses.asdict(read(Recipe, config))
    dataset = datasets.prepare(OWN_UNLABELLED_FOLDER, source=config.data.unlabelled, cache=config.data.cache, **recipe)
    return dataset.splits[UNLABELLED]
