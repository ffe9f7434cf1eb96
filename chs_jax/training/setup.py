"""Turns a config into the parts of a run."""

import copy
import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import jax
from flax import traverse_util
from ml_collections import ConfigDict

from chs_jax.config import fine_tuning
from chs_jax.config.checks import fields_of
from chs_jax.config.datasets import prepared_builders
from chs_jax.config.loading import flatten
from chs_jax.data import datasets
from chs_jax.data.augment import Augmentation
from chs_jax.data.held_out import without_selection
from chs_jax.data.masks import WHOLE_PICTURE, read_mask, within
from chs_jax.model.network import CHSNet, Variables, architecture, fits, initial_variables
from chs_jax.model.precision import compute_dtype
from chs_jax.training import hosts
from chs_jax.training.schedule import Schedule, fit_batch
from chs_jax.training.step import Method
from chs_jax.weights.folder import Model
from chs_jax.weights.imagenet import imagenet_encoder
from chs_jax.weights.locate import open_model
from chs_jax.weights.mask import Mask
from tfds_builders.errors import InputError
from tfds_builders.records import Recipe

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Run:
    config: ConfigDict
    method: Method
    augmentation: Augmentation
    batch_size: int
    train_items: list[datasets.Item]
    # Empty where no checkpoint is chosen.
    selection_items: list[datasets.Item]
    # What the finished model is scored on, by split.
    scored: dict[str, list[datasets.Item]]
    mask: Mask | None
    data_digest: str
    # Digests of the images that the starting model was trained on.
    inherited_images: Sequence[str] = ()

    @property
    def scored_items(self) -> list[datasets.Item]:
        return [item for items in self.scored.values() for item in items]

    def model(self, variables: Variables) -> Model:
        recipe = Recipe(**fields_of(Recipe, self.config.data))
        return Model(
            self.method.network,
            variables,
            self.method.density_scale,
            recipe.resize_rule,
            recipe.sigma,
            sorted({*self.inherited_images, *(item.entry.image_digest for item in self.train_items)}),
            fine_tuning.carried_settings(flatten(self.config)),
            self.mask,
        )

    def resolved(self) -> dict[str, Any]:
        """What the config leaves to the machine and to the data."""
        return {
            "batch_size": self.batch_size,
            "learning_rate": self.method.schedule.learning_rate,
            "precision": str(self.method.network.dtype),
            "devices": jax.device_count(),
            "device_kind": jax.local_devices()[0].device_kind,
            "data_digest": self.data_digest,
        }


def plan_run(config: ConfigDict) -> Run:
    """Prepares the data if need be. Every host calls this."""
    batch_size, rate_factor = fit_batch(config.batch_size, jax.device_count())
    splits = _prepared_splits(config)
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
    if config.epochs is None:
        config = copy.deepcopy(config)
        config.epochs = fine_tuning.fitted_epochs(len(train_items))
    method = method_of(config, len(train_items), rate_factor)
    if rate_factor != 1:
        log.info(
            "The batch grows to %d to fit the devices, and the learning rate with its root to %.3g",
            batch_size,
            method.schedule.learning_rate,
        )
    augmentation = Augmentation(stride=method.network.stride, **fields_of(Augmentation, config.data))
    digest = _digest([train_items, selection_items or scored.get("validation", []), splits["test"]])
    return Run(config, method, augmentation, batch_size, train_items, selection_items, scored, mask, digest)


def method_of(config: ConfigDict, images: int, rate_factor: float = 1.0) -> Method:
    network = CHSNet(**config.model, dtype=compute_dtype(config.precision))
    rate = config.optimizer.learning_rate * rate_factor
    schedule = Schedule(images, config.epochs, **fields_of(Schedule, config.optimizer) | {"learning_rate": rate})
    return Method(network, schedule, seed=config.seed, **config.loss, **fields_of(Method, config.optimizer))


def _prepared_splits(config: ConfigDict) -> dict[str, list[datasets.Item]]:
    # The leader goes first. The others then find its work if they share its disk, and do their own if not.
    builders = prepared_builders(config.data) if hosts.is_leader() else []
    hosts.gather(None)
    builders = builders or prepared_builders(config.data)
    splits = datasets.splits(builders)
    if len(set(hosts.gather(_digest(list(splits.values()))))) > 1:
        raise InputError("The hosts found different images or labels in data.source. Give them the same copy.")
    return splits


def _digest(splits: list[list[datasets.Item]]) -> str:
    listing = [[(item.name, item.entry.image_digest, item.entry.points_digest) for item in items] for items in splits]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def starting_variables(config: ConfigDict, network: CHSNet) -> Variables:
    if config.init_from:
        return _fine_tuning_start(config, network)
    pretrained = {} if config.encoder_weights == "random" else imagenet_encoder(network, config.encoder_weights)
    fresh = jax.jit(initial_variables, static_argnums=0)(network, jax.random.key(config.seed))
    return traverse_util.unflatten_dict(traverse_util.flatten_dict(fresh) | traverse_util.flatten_dict(pretrained))


def _fine_tuning_start(config: ConfigDict, network: CHSNet) -> Variables:
    path = config.init_from
    model = open_model(path)
    if model.mask and not config.data.mask:
        raise InputError(
            f"init_from={path} counts only inside a mask. Give these pictures' mask with --config.data.mask=FILE, "
            f"or --config.data.mask={WHOLE_PICTURE} if they are labelled everywhere."
        )
    if not fits(model.variables, network):
        theirs, ours = architecture(model.network), architecture(network)
        differences = ", ".join(f"model.{key}={theirs[key]}" for key in ours if theirs[key] != ours[key])
        raise InputError(f"init_from={path} does not fit this config's network. That model has {differences}.")
    # With another stride or density scale, a cell has to hold another number for the count to stay the same.
    factor = (network.stride / model.network.stride) ** 2 * config.loss.density_scale / model.density_scale
    flat = traverse_util.flatten_dict(model.variables)
    outputs = {
        path: factor * leaf for path, leaf in flat.items() if path[1].endswith("regressor") and path[2] == "output"
    }
    return traverse_util.unflatten_dict(flat | outputs)
