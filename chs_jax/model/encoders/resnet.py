"""ResNet-18 (He, Zhang, Ren and Sun, CVPR 2016) through its third stage."""

import functools
import itertools
from collections.abc import Iterator

import flax.linen as nn
from jaxtyping import Array, Float

from chs_jax.model import ports
from chs_jax.model.blocks import ConvBlock, LayerSettings
from chs_jax.model.encoders.base import EncoderModule
from chs_jax.model.padding import ValidSize, shrunk, zero_padding

_CELL = 16


class ResNet18(EncoderModule):
    """A stem, which is stage 0, and three stages of two residual blocks. It takes the first three `widths`."""

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns channels"]:
        # Strided convolutions round sizes up, so floor them first as VGG's pooling does.
        height, width = (size - size % _CELL for size in images.shape[1:3])
        valid_hw = None if valid_hw is None else valid_hw - valid_hw % _CELL
        stem = ConvBlock(self.widths[0], self.settings.of_stage(0), size=7, stride=2, use_bias=False, name="block0_0")
        maps = zero_padding(stem(images[:, :height, :width], valid_hw), shrunk(valid_hw, 2))
        maps = nn.max_pool(maps, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        valid_hw = shrunk(valid_hw, 4)
        for stage, channels in enumerate(self.widths[:3], start=1):
            for index, stride in enumerate([1 if stage == 1 else 2, 1]):
                block = ResidualBlock(channels, stride, self.settings.of_stage(stage), name=f"block{stage}_{index}")
                maps, valid_hw = block(maps, valid_hw), shrunk(valid_hw, stride)
        return maps

    @staticmethod
    def torchvision_ports(depths: tuple[int, ...]) -> Iterator[ports.Port]:
        layers = [("conv1", "bn1", "block0_0")]
        for stage, index in itertools.product((1, 2, 3), (0, 1)):
            source, target = f"layer{stage}.{index}", f"block{stage}_{index}"
            layers.append((f"{source}.conv1", f"{source}.bn1", f"{target}/first"))
            layers.append((f"{source}.conv2", f"{source}.bn2", f"{target}/second"))
            if stage > 1 and index == 0:
                layers.append((f"{source}.downsample.0", f"{source}.downsample.1", f"{target}/shortcut"))
        for convolution, norm, target in layers:
            yield ports.Port(f"{convolution}.weight", f"params/encoder/{target}/kernel", ports.CONVOLUTION)
            yield from ports.batch_norm_layer(norm, f"encoder/{target}")


class ResidualBlock(nn.Module):
    width: int
    stride: int
    settings: LayerSettings

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch height width inputs"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns outputs"]:
        layer = functools.partial(ConvBlock, self.width, self.settings, use_bias=False, activation=lambda maps: maps)
        maps = nn.relu(layer(stride=self.stride, name="first")(inputs, valid_hw))
        maps = layer(name="second")(maps, shrunk(valid_hw, self.stride))
        if self.stride > 1:
            inputs = layer(size=1, stride=self.stride, name="shortcut")(inputs, None)
        return nn.relu(maps + inputs)
