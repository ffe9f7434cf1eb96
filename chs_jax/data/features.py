"""Runs a frozen encoder in the input pipeline, and keeps its features for crops that every epoch repeats."""

import contextlib
import hashlib
from collections.abc import Callable

import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jaxtyping import Array, Float, UInt8

from chs_jax.data.augment import Crop
from chs_jax.model.network import CHSNet, normalise
from chs_jax.model.variables import Variables
from chs_jax.weights.folder import write_atomically

# One byte a value. Its rounding, 3% at most, is far less than dropout's noise.
_STORED = jnp.float8_e4m3fn
# Raise it when the same settings would give other crops or features.
_VERSION = 1


class FeatureMaker:
    """`settings` must hold all that decides a kept crop, besides its name."""

    def __init__(self, network: CHSNet, variables: Variables, root: epath.Path, settings: object) -> None:
        def encode(variables: Variables, pixels: UInt8[Array, "crop crop 3"]) -> Float[Array, "rows columns channels"]:
            features = jnp.asarray(network.apply(variables, normalise(pixels)[None], method=CHSNet.encode))[0]
            largest = float(jnp.finfo(_STORED).max)
            return features.clip(-largest, largest).astype(_STORED)

        self._encode = jax.jit(encode)
        self._variables = jax.device_put(network.arithmetic.prepared(variables), jax.local_devices()[0])
        self._folder = root / "chs_features" / hashlib.sha256(repr((_VERSION, settings)).encode()).hexdigest()[:12]

    def encoded(self, crop: Crop) -> Crop:
        return crop._replace(inputs=np.asarray(self._encode(self._variables, crop.inputs)))

    def kept(self, name: str, make: Callable[[], Crop]) -> Crop:
        """The encoded crop of that name, from the folder if it is there and whole."""
        path = self._folder / name
        with contextlib.suppress(FileNotFoundError, TypeError, ValueError):
            return Crop(**flax.serialization.msgpack_restore(path.read_bytes()))
        crop = self.encoded(make())
        with contextlib.suppress(OSError):  # A full disk only costs speed.
            write_atomically(path, flax.serialization.msgpack_serialize(crop._asdict()))
        return crop
