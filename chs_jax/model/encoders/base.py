"""What an encoder is, and all that the rest of the code may assume of one."""

import dataclasses
import operator
from collections.abc import Callable, Iterable

import flax.linen as nn

from chs_jax.model.blocks import LayerSettings
from chs_jax.model.ports import Port


class EncoderModule(nn.Module):
    """The base of an encoder's Flax module. `widths` and `depths` are `model.encoder_widths` and `encoder_depths`.

    Its `__call__` takes normalised images and a `valid_hw`, which is None unless `Encoder.masks_padding` is set. It
    returns features of shape (batch, height // cell, width // cell, channels).

    >>> import flax.linen as nn
    >>> class Patches(chs_jax.EncoderModule):
    ...     @nn.compact
    ...     def __call__(self, images, valid_hw):
    ...         return nn.Conv(self.widths[-1], (16, 16), 16, "VALID", dtype=self.settings.dtype)(images)
    """

    widths: tuple[int, ...]
    depths: tuple[int, ...]
    settings: LayerSettings


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """Published weights: `model.safetensors` in a repository on the Hugging Face hub."""

    repository: str
    # Pinned, so that an upload to the hub cannot change what a config trains from.
    revision: str
    # From `encoder_depths` to where each tensor goes.
    ports: Callable[[tuple[int, ...]], Iterable[Port]]
    # How the names of the tensors begin that belong to no layer of the encoder.
    unused: tuple[str, ...] = ()
    # The file's SHA-256, if the encoder is to be frozen: never trained, and not stored with the models that use it.
    frozen_sha256: str | None = None


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A row of the table of encoders. The defaults promise nothing, so they are right for any module.

    Attributes:
        module: A subclass of `EncoderModule`.
        cell: Image pixels along the side of one cell of the features.
        width: From `encoder_widths` to the features' channels.
        stages: For each stage, how the names of its submodules begin. `frozen_stages` goes by these.
        pretrained: What `encoder_weights=imagenet` loads.
        masks_padding: Whether the module ignores all that lies outside `valid_hw`. Pictures are then padded to a few
            sizes. Otherwise each new size costs a compilation.
        commutes_with_transposing: Whether transposing the image, and the first two axes of each parameter that has
            four, transposes the features. Portrait and landscape pictures then share their compilations.
        tile: For a module whose features depend on the picture's size: the side in pixels of the squares that it is
            always given, in training and in counting.

    >>> chs_jax.Encoder(chs_jax.EncoderModule, cell=8, stages=("stem", "body")).masks_padding
    False
    """

    module: type[EncoderModule]
    cell: int = 16
    width: Callable[[tuple[int, ...]], int] = operator.itemgetter(-1)
    stages: tuple[str, ...] = ()
    pretrained: Pretrained | None = None
    masks_padding: bool = False
    commutes_with_transposing: bool = False
    tile: int | None = None

    @property
    def is_frozen(self) -> bool:
        return bool(self.pretrained and self.pretrained.frozen_sha256)
