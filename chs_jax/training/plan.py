"""Turns a config into the parts of a run."""

import copy
import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict
from tensorflow_datasets.core.constants import get_default_data_dir

from chs_jax.backends.choice import for_this_device
from chs_jax.config import fine_tuning
from chs_jax.config.datasets import prepared_datasets, prepared_unlabelled
from chs_jax.config.loading import flatten
from chs_jax.config.sections import read
from chs_jax.data import datasets
from chs_jax.data.augment import Augmentation
from chs_jax.data.features import FeatureMaker
from chs_jax.data.held_out import without_selection
from chs_jax.data.masks import read_mask, within
from chs_jax.data.mixture import Mixture
from chs_jax.data.prepared import PreparedImage, Splits
from chs_jax.learning.loss import Loss
from chs_jax.learning.optimizer import Optimizer
from chs_jax.learning.schedule import RunLength, Schedule, fit_batch
from chs_jax.learning.step import Constants, StepSettings
from chs_jax.learning.teacher import Teacher
from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import CHSNet
from chs_jax.model.variables import Variables
from chs_jax.training import hosts
from chs_jax.weights.folder import Model
from chs_jax.weights.locate import open_model
from chs_jax.weights.mask import Mask
from chs_jax.weights.zoom import Zoom
from tfds_builders.common.buckets import storage_path
from tfds_builders.common.errors import InputError
from tfds_builders.preparing.records import UNLABELLED, Recipe

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RunPlan:
    """What a config comes to, for this data and these devices."""

    config: ConfigDict
    step: StepSettings
    augmentation: Augmentation
    batch_size: int
    mixture: Mixture
    # Empty where no checkpoint is chosen.
    selection_items: list[PreparedImage]
    # What the finished model is scored on, by split.
    scored: Splits
    mask: Mask | None
    data_digest: str
    # A frozen encoder's variables, and otherwise empty.
    frozen: Variables
    teacher: Model | None
    # Those that the teacher alone labels.
    unlabelled_items: list[PreparedImage]
    # Digests of the images that the starting model was trained on.
    inherited_images: frozenset[str] = frozenset()

    @property
    def train_items(self) -> Sequence[PreparedImage]:
        return self.mixture.items

    @property
    def scored_items(self) -> list[PreparedImage]:
        return [item for items in self.scored.values() for item in items]

    def model(self, variables: Variables) -> Model:
        recipe, taught_on = read(Recipe, self.config), self.teacher and self.teacher.trained_on
        own = (item.entry.image_digest for item in (*self.train_items, *self.unlabelled_items))
        return Model(
            read(CHSNet, self.config),
            variables,
            self.step.loss.density_scale,
            recipe.resize_rule,
            recipe.sigma,
            sorted({*self.inherited_images, *(taught_on or ()), *own}),
            fine_tuning.carried_settings(flatten(self.config)),
            self.mask,
            zoom=read(Zoom, self.config),
            frozen=self.frozen,
        )

    def constants(self) -> Constants:
        frozen = {} if self.step.network.has_fixed_features else self.frozen
        return Constants(frozen, self.teacher.whole_variables() if self.teacher else {})

    def feature_maker(self) -> FeatureMaker | None:
        if not self.step.network.has_fixed_features:
            return None
        network = for_this_device(self.step.network, self.config.precision, inference=True)
        root = storage_path(self.config.data.cache or get_default_data_dir())
        published = ENCODERS[network.encoder].pretrained
        encoder = (network.encoder, published and published.frozen_sha256)
        images = (read(Recipe, self.config), read(Zoom, self.config), self.mask and self.mask.encoded)
        # These two say how often a kept crop is used, and not what it holds.
        cropping = dataclasses.replace(self.augmentation, rehearsal_probability=0.0, unlabelled_probability=0.0)
        settings = (*encoder, *images, network.stride, cropping)
        return FeatureMaker(network, self.frozen, root, settings)

    def resolved(self) -> dict[str, Any]:
        """What the config leaves to the machine and to the data."""
        return {
            "batch_size": self.batch_size,
            "learning_rate": self.step.schedule.learning_rate,
            "precision": str(self.step.network.dtype),
            "devices": jax.device_count(),
            "device_kind": jax.local_devices()[0].device_kind,
            "data_digest": self.data_digest,
        }


def plan_run(config: ConfigDict) -> RunPlan:
    """Prepares the data if need be. Every host calls this."""
    batch_size, rate_factor = fit_batch(config.batch_size, jax.device_count())
    frozen = Model(read(CHSNet, config), {}).with_encoder(config.encoder_weights).frozen
    teacher = open_model(config.teacher).with_encoder(config.teacher_encoder_weights) if config.teacher else None
    names, splits = _prepared_splits(config)
    mask = read_mask(config.data.mask, splits) if config.data.mask else None
    splits = within(mask, splits)
    if config.select_on == "none":
        (train_items, scored), selection_items = without_selection(splits), []
    else:
        train_items = splits["train"] + (splits["validation"] if config.select_on == "test" else [])
        selection_items = splits[config.select_on]
        scored = {"test": splits["test"]} if splits["test"] else {"validation": selection_items}
    if not train_items or not (scored if config.select_on == "none" else selection_items):
        other = "test" if config.select_on == "test" else "validation"
        raise InputError(f"Training needs labelled images in the train and {other} splits of data.source.")
    train_items = [dataclasses.replace(item, zoom=read(Zoom, config)) for item in train_items]
    unlabelled = [dataclasses.replace(item, mask=mask, zoom=read(Zoom, config)) for item in splits[UNLABELLED]]
    mixture = Mixture(train_items, dict(zip(names, config.data.weights, strict=False)))
    if config.epochs is None:
        config = copy.deepcopy(config)
        config.epochs = fine_tuning.fitted_epochs(mixture.turns)
    step = step_settings(config, mixture.turns, rate_factor, teacher)
    if rate_factor != 1:
        log.info(
            "The batch grows to %d to fit the devices, and the learning rate with its root to %.3g",
            batch_size,
            step.schedule.learning_rate,
        )
    augmentation = read(Augmentation, config)
    if augmentation.empty_patches and mixture.counts.all():
        raise InputError("data.empty_patches needs training images with nobody in them, and data.source has none.")
    if augmentation.crowd_patch_probability and not mixture.counts.any():
        raise InputError("data.crowd_patch_probability needs training images with people, and data.source has none.")
    labelled = [train_items, selection_items or scored.get("validation", []), splits["test"]]
    digest = _digest([*labelled, unlabelled] if unlabelled else labelled)
    return RunPlan(
        config,
        step,
        augmentation,
        batch_size,
        mixture,
        selection_items,
        scored,
        mask,
        digest,
        frozen,
        teacher,
        unlabelled,
    )


def step_settings(
    config: ConfigDict, crops_per_epoch: int, rate_factor: float = 1.0, teacher: Model | None = None
) -> StepSettings:
    network = for_this_device(read(CHSNet, config), config.precision)
    schedule = dataclasses.replace(read(Schedule, config), learning_rate=config.optimizer.learning_rate * rate_factor)
    length = RunLength(crops_per_epoch, config.epochs)
    teaching = None
    if teacher:
        teaching = Teacher(for_this_device(teacher.network, config.precision, inference=True), teacher.density_scale)
    return StepSettings(network, length, read(Loss, config), read(Optimizer, config), schedule, config.seed, teaching)


def _prepared_splits(config: ConfigDict) -> tuple[list[str], Splits]:
    # The leader prepares first. The other hosts reuse its records if they share its disk, and otherwise prepare too.
    prepared = _prepare(config) if hosts.is_leader() else None
    hosts.gather(None)
    names, splits = prepared or _prepare(config)
    if len(set(hosts.gather(_digest(list(splits.values()))))) > 1:
        raise InputError("The hosts found different images or labels in data.source. Give them the same copy.")
    return names, splits


def _prepare(config: ConfigDict) -> tuple[list[str], Splits]:
    """The data sets' names and splits. `UNLABELLED` holds the images in `data.unlabelled` that no data set has."""
    prepared = prepared_datasets(config)
    splits = datasets.splits(prepared)
    known = {item.entry.image_digest for items in splits.values() for item in items}
    unlabelled = [item for item in prepared_unlabelled(config) if item.entry.image_digest not in known]
    if config.data.unlabelled and not unlabelled:
        raise InputError(f"data.unlabelled: every image in {config.data.unlabelled} is also in data.source.")
    return [dataset.name for dataset in prepared], splits | {UNLABELLED: unlabelled}


def _digest(splits: list[list[PreparedImage]]) -> str:
    listing = [[(item.name, item.entry.image_digest, item.entry.points_digest) for item in items] for items in splits]
    return hashlib.sha256(repr(listing).encode()).hexdigest()
