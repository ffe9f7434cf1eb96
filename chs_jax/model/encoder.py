"""The encoders, which all have stride 16: VGG16 in two forms, and ResNet-18 through its third stage."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from chs_jax.model.blocks import ConvBlock, Mode, batch_norm, he_normal
from chs_jax.model.convolution import convolve_halving
from chs_jax.model.padding import ValidSize, shrunk, zero_padding

ENCODERS = ("vgg16", "vgg16_bn", "resnet18")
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
                maps = _pool(maps, average=self.batch_norm)
            for index in range(depth):
                mode = self.mode.of_stage(stage)
                block = ConvBlock(width, mode, batch_norm=self.batch_norm, name=f"block{stage}_{index}")
                maps = block(maps, shrunk(valid_hw, 2**stage))
        return maps


def _pool(maps: Array, *, average: bool) -> Array:
    """2x2, dropping an odd last row or column. Slices fuse with the layer before, which a pooling window does not."""
    batch, height, width, channels = maps.shape
    quads = maps[:, : height // 2 * 2, : width // 2 * 2].reshape(batch, height // 2, 2, width // 2, 2, channels)
    a, b, c, d = (quads[:, :, row, :, column] for row in (0, 1) for column in (0, 1))
    return (a + b + c + d) / 4 if average else jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))


class ResNet18(nn.Module):
    """A stem, which is stage 0, and three stages of two residual blocks."""

    widths: tuple[int, ...]
    mode: Mode

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns channels"]:
        # Strided convolutions round sizes up, so floor them first as VGG's pooling does.
        height, width = (size - size % ENCODER_STRIDE for size in images.shape[1:3])
        valid_hw = None if valid_hw is None else valid_hw - valid_hw % ENCODER_STRIDE
        stem = NormedConv(self.widths[0], 7, 2, self.mode.of_stage(0), name="block0_0")
        maps = zero_padding(nn.relu(stem(images[:, :height, :width], valid_hw)), shrunk(valid_hw, 2))
        maps = nn.max_pool(maps, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        valid_hw = shrunk(valid_hw, 4)
        for stage, channels in enumerate(self.widths, start=1):
            for index, stride in enumerate([1 if stage == 1 else 2, 1]):
                block = ResidualBlock(channels, stride, self.mode.of_stage(stage), name=f"block{stage}_{index}")
                maps, valid_hw = block(maps, valid_hw), shrunk(valid_hw, stride)
        return maps


class ResidualBlock(nn.Module):
    width: int
    stride: int
    mode: Mode

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch height width inputs"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns outputs"]:
        maps = nn.relu(NormedConv(self.width, 3, self.stride, self.mode, name="first")(inputs, valid_hw))
        maps = NormedConv(self.width, 3, 1, self.mode, name="second")(maps, shrunk(valid_hw, self.stride))
        if self.stride > 1:
            inputs = NormedConv(self.width, 1, self.stride, self.mode, name="shortcut")(inputs, None)
        return nn.relu(maps + inputs)


class NormedConv(nn.Module):
    """A convolution without bias, and BatchNorm."""

    width: int
    size: int
    stride: int
    mode: Mode

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch height width inputs"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns outputs"]:
        shape = (self.size, self.size, inputs.shape[-1], self.width)
        kernel = jnp.asarray(self.param("kernel", he_normal, shape), self.mode.dtype)
        inputs = zero_padding(inputs.astype(self.mode.dtype), valid_hw)
        maps = self.mode.conv3x3(inputs, kernel) if self.stride == 1 else convolve_halving(inputs, kernel)
        return batch_norm(self.mode)(maps)
