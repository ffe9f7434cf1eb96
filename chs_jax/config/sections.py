"""Which dataclass owns each config key. A field there is all that a new key needs: its type, default and check."""

import dataclasses
import types
import typing
from typing import Annotated, Any

from ml_collections import ConfigDict

from chs_jax.backends.choice import TRAINING_PRECISIONS
from chs_jax.data.augment import Augmentation
from chs_jax.learning.loss import Loss
from chs_jax.learning.optimizer import Optimizer
from chs_jax.learning.schedule import Schedule
from chs_jax.model.network import CHSNet, architecture
from chs_jax.weights.pretrained import PUBLISHED
from chs_jax.weights.zoom import Zoom
from tfds_builders.common.errors import InputError
from tfds_builders.common.settings import NOT_NEGATIVE, POSITIVE, Rule, Settings, one_of
from tfds_builders.custom_crowd.folder import LabelChoices
from tfds_builders.preparing.records import Recipe

_POSITIVE_NUMBERS = Rule("numbers over 0", lambda numbers: all(map(POSITIVE.holds, numbers)))
_DIFFERENT_NAMES = Rule("one or more different names", lambda names: 0 < len(names) == len(set(names)))


@dataclasses.dataclass(frozen=True)
class RunSettings(Settings):
    encoder_weights: str = PUBLISHED
    init_from: str | None = None
    teacher: str | None = None
    teacher_encoder_weights: str = PUBLISHED
    precision: Annotated[str, one_of(TRAINING_PRECISIONS)] = "auto"
    batch_size: Annotated[int | None, POSITIVE] = None
    # None: fitted to the number of images, as in fine-tuning.
    epochs: Annotated[int | None, POSITIVE] = 1000
    seed: Annotated[int, Rule("from 0 to 2147483647", lambda seed: 0 <= seed < 2**31)] = 0
    select_on: Annotated[str, one_of(("validation", "test", "none"))] = "validation"
    eval_every_epochs: Annotated[int, POSITIVE] = 5
    eval_from_epoch: Annotated[int, NOT_NEGATIVE] = 0
    checkpoint_minutes: Annotated[float, POSITIVE] = 5.0
    licence: str = ""
    log_every_steps: Annotated[int, POSITIVE] = 20


@dataclasses.dataclass(frozen=True)
class DataSources(Settings):
    datasets: Annotated[tuple[str, ...], _DIFFERENT_NAMES] = ("shanghaitech/part_a",)
    weights: Annotated[tuple[float, ...], _POSITIVE_NUMBERS] = ()
    source: str | None = None
    unlabelled: str | None = None
    cache: str | None = None
    mask: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights and len(self.weights) != len(self.datasets):
            raise InputError(f"weights must be empty, or one number for each of the {len(self.datasets)} data sets.")


# What the keys of each owner's fields begin with.
PREFIXES: dict[type, str] = {
    RunSettings: "",
    DataSources: "data.",
    LabelChoices: "data.",
    Recipe: "data.",
    Zoom: "data.",
    Augmentation: "data.",
    CHSNet: "model.",
    Loss: "loss.",
    Optimizer: "optimizer.",
    Schedule: "optimizer.",
}


def keys_of(owner: Any) -> dict[str, dataclasses.Field[Any]]:
    """The owner's config keys, and the field of each."""
    fields = dataclasses.fields(owner)
    if owner is CHSNet:
        keys = architecture(CHSNet())
        fields = tuple(field for field in fields if field.name in keys)
    return {PREFIXES[owner] + field.name: field for field in fields}


def type_of(field: dataclasses.Field[Any]) -> Any:
    """Without its rules, and without None."""
    kind = typing.get_args(field.type)[0] if typing.get_origin(field.type) is Annotated else field.type
    return typing.get_args(kind)[0] if isinstance(kind, types.UnionType) else kind


FIELDS = {key: field for owner in PREFIXES for key, field in keys_of(owner).items()}


def read[Owner](owner: type[Owner], config: ConfigDict) -> Owner:
    """Makes the owner from its keys, which checks them."""
    try:
        return owner(**{field.name: config[key] for key, field in keys_of(owner).items()})
    except InputError as error:
        raise InputError(f"{PREFIXES[owner]}{error}") from error
