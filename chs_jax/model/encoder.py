"""The encoders, which all have stride 16: VGG16 in two forms, and ResNet-18 through its third stage."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from chs_jax.model.blocks import ConvBlock, Mode, batch_normalise, he_normal
from chs_jax.model.convolution import convolve_halving
from chs_jax.model.elementwise import average_pool, max_pool, relu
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
            mode, pools = self.mode.of_stage(stage), stage + 1 < len(self.widths)
            for index in range(depth):
                activation = self._activation(pool=pools and index + 1 == depth)
                name = f"block{stage}_{index}"
                block = ConvBlock(width, mode, batch_norm=self.batch_norm, activation=activation, name=name)
                maps = block(maps, shrunk(valid_hw, 2**stage))
        return maps

    @nn.nowrap
    def _activation(self, *, pool: bool) -> Callable[[Array], Array]:
        if self.batch_norm:
            return (lambda maps: average_pool(nn.relu(maps))) if pool else nn.relu
        # The ReLU commutes with max pooling, and has a quarter of the work after it.
        return (lambda maps: relu(max_pool(maps))) if pool else relu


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
        return batch_normalise(maps, self.mode)
