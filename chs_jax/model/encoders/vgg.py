"""VGG16 (Simonyan and Zisserman, ICLR 2015) without its last pooling, as in the paper and in its authors' code."""

from collections.abc import Iterator
from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array, Float

from chs_jax.model import ports
from chs_jax.model.blocks import ConvBlock
from chs_jax.model.encoders.base import EncoderModule
from chs_jax.model.padding import ValidSize, shrunk


class VGG(EncoderModule):
    """Five stages of 3x3 convolutions, with max pooling between them."""

    batch_norm: ClassVar[bool] = False

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns channels"]:
        maps = images
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            for index in range(depth):
                is_pooled = index + 1 == depth and stage + 1 < len(self.widths)
                maps = ConvBlock(
                    width,
                    self.settings.of_stage(stage),
                    batch_norm=self.batch_norm,
                    activation=self.relu_and_pool if is_pooled else self.relu,
                    name=f"block{stage}_{index}",
                )(maps, shrunk(valid_hw, 2**stage))
        return maps

    @nn.nowrap
    def relu(self, maps: Array) -> Array:
        return self.settings.arithmetic.relu(maps)

    @nn.nowrap
    def relu_and_pool(self, maps: Array) -> Array:
        # The ReLU commutes with max pooling, and has a quarter of the work after it.
        return self.relu(self.settings.arithmetic.max_pool(maps))

    @classmethod
    def torchvision_ports(cls, depths: tuple[int, ...]) -> Iterator[ports.Port]:
        for position, target in sequential_positions(depths, layers_per_block=3 if cls.batch_norm else 2):
            norm = f"features.{position + 1}" if cls.batch_norm else None
            yield from ports.conv_block(f"features.{position}", norm, target)


class BatchNormVGG(VGG):
    """With BatchNorm, and average pooling in place of max pooling."""

    batch_norm: ClassVar[bool] = True

    @nn.nowrap
    def relu(self, maps: Array) -> Array:
        return nn.relu(maps)

    @nn.nowrap
    def relu_and_pool(self, maps: Array) -> Array:
        return self.settings.arithmetic.average_pool(self.relu(maps))


def sequential_positions(depths: tuple[int, ...], layers_per_block: int) -> Iterator[tuple[int, str]]:
    """Each block's index in a PyTorch `Sequential` that holds the poolings too, and its path here."""
    position = 0
    for stage, depth in enumerate(depths):
        for index in range(depth):
            yield position, f"encoder/block{stage}_{index}"
            position += layers_per_block
        position += 1
