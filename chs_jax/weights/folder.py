"""The model folder: weights, and all that is needed to turn them into a count. It holds no code."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from flax import traverse_util

from chs_jax.model.encoders import BUILT_IN, ENCODERS, file_of
from chs_jax.model.loss import DENSITY_SCALE
from chs_jax.model.network import CHSNet, architecture
from chs_jax.model.variables import Variables, fits, with_frozen_encoder
from chs_jax.replacing import replacing
from chs_jax.weights.calibration import Bounds, Calibration
from chs_jax.weights.mask import Mask
from chs_jax.weights.pretrained import PUBLISHED, pretrained_encoder
from chs_jax.weights.zoom import Zoom
from tfds_builders.common.buckets import StorageError, is_remote, storage_errors
from tfds_builders.common.density import SIGMA
from tfds_builders.common.errors import InputError
from tfds_builders.images import ResizeRule

# Version 1 has no zoom, settings, mask, calibration or checksum.
FORMAT_VERSION = 2
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
_CHECKSUM, _ENCODER_FILE = "weights_sha256", "encoder_file"


@dataclasses.dataclass(frozen=True)
class Model:
    network: CHSNet
    variables: Variables
    density_scale: float = DENSITY_SCALE
    resize_rule: ResizeRule = dataclasses.field(default_factory=ResizeRule)
    # The Gaussian that a person was drawn with in the training targets, in pixels.
    sigma: float = SIGMA
    # Digests of the image files that the model was trained on. None: not known.
    trained_on: list[str] | None = None
    # The config keys that a run needs in order to continue the model, and their values.
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    mask: Mask | None = None
    calibration: Calibration | None = None
    zoom: Zoom = dataclasses.field(default_factory=Zoom)
    # A frozen encoder's variables, once they have been fetched. They are not stored with the model.
    frozen: Variables = dataclasses.field(default_factory=dict, repr=False)

    def with_encoder(self, weights: str | None = None) -> Model:
        """Ready to count. A frozen encoder comes from the hub, or from the local copy that `weights` names."""
        if self.frozen or not ENCODERS[self.network.encoder].is_frozen:
            return self
        return dataclasses.replace(self, frozen=pretrained_encoder(self.network, weights or PUBLISHED))

    def whole_variables(self) -> Variables:
        """What `network.apply` takes. Call `with_encoder` first."""
        return with_frozen_encoder(self.variables, self.frozen)

    @property
    def terms(self) -> str:
        """On which the model may be used."""
        return self.settings.get("licence") or "No terms of use are recorded."

    def count_trained_on(self, image_digests: Iterable[str]) -> int | None:
        return None if self.trained_on is None else sum(map(set(self.trained_on).__contains__, image_digests))

    def describe(self) -> dict[str, Any]:
        """All but the variables, as JSON."""
        return {
            "format_version": FORMAT_VERSION,
            "architecture": architecture(self.network),
            "density_scale": self.density_scale,
            "resize_rule": dataclasses.asdict(self.resize_rule),
            "zoom": dataclasses.asdict(self.zoom),
            "sigma": self.sigma,
            "trained_on": self.trained_on,
            "settings": dict(self.settings),
            "mask": self.mask and self.mask.encoded,
            "calibration": self.calibration and [group._asdict() for group in self.calibration.groups],
            **({} if self.network.encoder in BUILT_IN else {_ENCODER_FILE: file_of(self.network.encoder)}),
        }

    @classmethod
    def from_description(cls, description: Mapping[str, Any], variables: Variables, origin: epath.Path) -> Model:
        try:
            if fault := _why_unusable(description):
                raise _UnknownModelError(f"{origin} {fault}")
            network = CHSNet(**with_tuples(description["architecture"]))
            resize_rule = ResizeRule(**description["resize_rule"])
            scale, sigma = float(description["density_scale"]), float(description["sigma"])
            settings = with_tuples(description.get("settings", {}))
            mask = Mask(description["mask"]) if description.get("mask") else None
            if mask:
                mask.picture.load()
            groups = tuple(Bounds(**group) for group in description.get("calibration") or ())
            calibration = Calibration(groups) if groups else None
            trained_on, zoom = description["trained_on"], Zoom(**description.get("zoom", {}))
            model = cls(network, variables, scale, resize_rule, sigma, trained_on, settings, mask, calibration, zoom)
        except _UnknownModelError:
            raise
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise InputError(f"{origin}: the model's description is damaged ({error!r}). Copy it again.") from error
        if not fits(variables, network):
            raise InputError(f"{origin}: the weights do not fit the architecture that is described. Copy it again.")
        # A NaN need not reach the count: some back ends' ReLU turns it into zero.
        if not all(np.isfinite(tensor).all() for tensor in traverse_util.flatten_dict(variables).values()):
            raise InputError(f"{origin}: some weights are not finite, so the model is damaged or has diverged.")
        return model


class _UnknownModelError(InputError):
    """The description is whole, but asks for something that this process does not have."""


def _why_unusable(description: Mapping[str, Any]) -> str | None:
    if (version := description["format_version"]) not in range(1, FORMAT_VERSION + 1):
        return f"has format version {version}, and this chs-jax reads up to {FORMAT_VERSION}. Upgrade chs-jax."
    if (encoder := description["architecture"].get("encoder", CHSNet.encoder)) in ENCODERS:
        return None
    if _ENCODER_FILE not in description:
        return f"has the encoder {encoder!r}, which this chs-jax lacks. Upgrade chs-jax."
    return (
        f"has the encoder {encoder!r}, which was written in {description[_ENCODER_FILE]!r}. Import the file that "
        "registers it before loading the model. On the command line, give that file as --import=FILE."
    )


def with_tuples(settings: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has turned them into lists."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}


def write_model(model: Model, folder: epath.PathLike, dtype: type[np.floating] = np.float32) -> None:
    """Parameters are stored as `dtype`; BatchNorm's statistics, which need the range, as float32.

    >>> write_model(chs_jax.load().model, "copy", np.float16)
    """
    folder = epath.Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        name: np.ascontiguousarray(tensor, dtype if name.startswith("params/") else np.float32)
        for name, tensor in traverse_util.flatten_dict(model.variables, sep="/").items()
    }
    weights = safetensors.numpy.save(tensors)
    description = model.describe() | {_CHECKSUM: hashlib.sha256(weights).hexdigest()}
    write_atomically(folder / WEIGHTS_FILE, weights)
    write_atomically(folder / DESCRIPTION_FILE, json.dumps(description, indent=1).encode())


def read_model(folder: epath.Path) -> Model:
    try:
        with storage_errors(folder):
            text, weights = ((folder / name).read_bytes() for name in (DESCRIPTION_FILE, WEIGHTS_FILE))
        description, tensors = json.loads(text), safetensors.numpy.load(weights)
    except StorageError:
        raise
    except (FileNotFoundError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder}: the model folder is incomplete or damaged ({error}). Copy it again.") from error
    widened = {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}
    model = Model.from_description(description, traverse_util.unflatten_dict(widened, sep="/"), folder)
    if _CHECKSUM in description:
        is_intact = description[_CHECKSUM] == hashlib.sha256(weights).hexdigest()
    else:  # An interrupted download leaves zeros.
        is_intact = all(tensor.any() for tensor in tensors.values() if tensor.ndim > 1)
    if not is_intact:
        raise InputError(f"{folder / WEIGHTS_FILE} is damaged, or belongs to another model. Copy the folder again.")
    return model


def write_atomically(path: epath.Path, content: bytes) -> None:
    """Leaves either the old file or the new one, wherever the process is killed."""
    if is_remote(path):  # An upload appears whole or not at all.
        path.write_bytes(content)
        return
    with replacing(Path(path)) as draft:
        draft.write_bytes(content)
