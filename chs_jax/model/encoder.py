"""VGG16's convolutions, in the paper's form and in the form of its authors' code."""

import flax.linen as nn
from jaxtyping import Array, Float

from chs_jax.model.blocks import ConvBlock, Mode
from chs_jax.model.padding import ValidSize

ENCODERS = ("vgg16", "vgg16_bn")
ENCODER_STRIDE = 16


class VGG(nn.Module):
    """Five stages with 2x2 pooling between them: max pooling without BatchNorm, average pooling with it."""

    widths: tuple[int, ...]
    depths: tuple[int, ...]
    batch_norm: bool
    mode: Mode

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns channels"]:
        maps = images
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            if stage > 0:
                maps = self._pool(maps)
                valid_hw = None if valid_hw is None else valid_hw // 2
            for index in range(depth):
                block = ConvBlock(width, self.mode, batch_norm=self.batch_norm, name=f"block{stage}_{index}")
                maps = block(maps, valid_hw)
        return maps

    def _pool(self, maps: Array) -> Array:
        pool = nn.avg_pool if self.batch_norm else nn.max_pool
        return pool(maps, (2, 2), strides=(2, 2))
