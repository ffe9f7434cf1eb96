"""CHS-Net (Dai, Huang, Gao, Shan and Zhang, ICASSP 2023)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from chs_jax.model.blocks import ConvBlock, Mode
from chs_jax.model.encoder import ENCODER_STRIDE, ENCODERS, VGG, ResNet18
from chs_jax.model.heads import ConvHead, Regressor
from chs_jax.model.padding import ValidSize, shrunk
from chs_jax.model.transformer import TransformerHead

HEADS = {"both": ("conv", "transformer"), "conv": ("conv",), "transformer": ("transformer",)}
STRIDES = (1, 2, 4, 8, 16)
_NOT_ARCHITECTURE = ("dtype", "axis_name", "frozen_statistics", "parent", "name")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
# What `normalise` turns into zeros.
NEUTRAL_COLOUR = tuple(round(255 * channel) for channel in IMAGENET_MEAN)
IMAGENET_STD = (0.229, 0.224, 0.225)

# Flax's nested dictionaries: "params" and "batch_stats".
Variables = dict[str, Any]


class CHSNet(nn.Module):
    """One encoder and two heads, each of which predicts a density map. The defaults are the paper's.

    Attributes:
        stride: Image pixels along the side of one density cell.
        heads: "both", or the one head to keep: "conv" or "transformer".
        encoder_widths: Channels in each stage. ResNet-18 takes the first three, and has its own depths.
        frozen_stages: How many of the encoder's first stages training leaves as they are.
        head_width: Channels in both heads, reached by one more block. 0: the encoder's own, without that block.
        gradient_leak: The slope that gradients see where the last ReLU is at zero. The maps stay the same.
        dtype: float32, bfloat16, or int8 for the convolutions. Parameters, statistics and maps stay float32.
        axis_name: The `pmap` axis over which BatchNorm pools its statistics.
        frozen_statistics: Whether BatchNorm keeps to its running statistics in training too.
    """

    encoder: str = "vgg16"
    stride: int = 2
    heads: str = "both"
    encoder_widths: tuple[int, ...] = (64, 128, 256, 512, 512)
    encoder_depths: tuple[int, ...] = (2, 2, 3, 3, 3)
    frozen_stages: int = 0
    head_width: int = 0
    head_depth: int = 4
    attention_heads: int = 2
    feedforward_width: int = 2048
    regressor_widths: tuple[int, ...] = (256, 128, 64)
    dropout: float = 0.1
    gradient_leak: float = 0.0
    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None
    frozen_statistics: bool = False

    def __post_init__(self) -> None:
        for field, choices in [("encoder", ENCODERS), ("stride", STRIDES), ("heads", tuple(HEADS))]:
            if getattr(self, field) not in choices:
                raise ValueError(f"{field} must be one of {choices}, not {getattr(self, field)!r}")
        for field in ("encoder_widths", "encoder_depths", "regressor_widths"):
            sizes = getattr(self, field)
            if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
                raise ValueError(f"{field} must be positive whole numbers, not {sizes}")
            if field.startswith("encoder") and len(sizes) != 5:
                raise ValueError(f"{field} must have one number for each of the 5 stages, not {sizes}")
        for field in ("head_depth", "attention_heads", "feedforward_width"):
            if getattr(self, field) < 1:
                raise ValueError(f"{field} must be at least 1, not {getattr(self, field)}")
        if self.head_width < 0:
            raise ValueError(f"head_width must be 0 or more, not {self.head_width}")
        if not 0 <= self.frozen_stages <= 5:
            raise ValueError(f"frozen_stages must be from 0 to 5, not {self.frozen_stages}")
        width = self.head_width or self.encoder_widths[2 if self.encoder == "resnet18" else -1]
        if width % self.attention_heads:
            raise ValueError(f"attention_heads must divide the heads' width, {width}")
        for field in ("dropout", "gradient_leak"):
            if not 0 <= getattr(self, field) < 1:
                raise ValueError(f"{field} must be at least 0 and under 1, not {getattr(self, field)}")
        super().__post_init__()

    @nn.compact
    def __call__(
        self,
        images: Float[jax.typing.ArrayLike, "batch height width 3"],
        *,
        train: bool = False,
        valid_hw: ValidSize = None,
    ) -> dict[str, Float[Array, "batch rows columns"]]:
        """Maps images from `normalise` to each head's density. Sizes are floored to a multiple of 16.

        With `valid_hw`, the result is that of the images cut to this size, and zero beyond. Inference only.
        """
        if train and valid_hw is not None:
            raise ValueError("valid_hw is for inference: in training, padding would enter BatchNorm's statistics")
        int8 = self.dtype == jnp.int8
        if train and int8:
            raise ValueError("int8 is for inference: no gradient passes its rounding")
        mode = Mode(
            train, jnp.float32 if int8 else self.dtype, self.axis_name, self.frozen_stages, self.frozen_statistics, int8
        )
        # Left to themselves, GPUs and TPUs multiply float32 with fewer bits.
        with jax.default_matmul_precision("highest" if self.dtype == jnp.float32 else "default"):
            return self._maps(jnp.asarray(images), valid_hw, mode)

    @nn.nowrap
    def _maps(self, images: Array, valid_hw: ValidSize, mode: Mode) -> dict[str, Array]:
        features = self._encoder(mode)(images, valid_hw)
        valid_hw = shrunk(valid_hw, ENCODER_STRIDE)
        if self.head_width:
            features = ConvBlock(self.head_width, mode, name="neck")(features, valid_hw)
        maps = {}
        for name in HEADS[self.heads]:
            regressor = Regressor(
                self.regressor_widths, ENCODER_STRIDE // self.stride, self.gradient_leak, mode, name=f"{name}_regressor"
            )
            maps[name] = regressor(self._head(name, mode)(features, valid_hw), valid_hw)
        return maps

    @nn.nowrap
    def _encoder(self, mode: Mode) -> nn.Module:
        if self.encoder == "resnet18":
            return ResNet18(self.encoder_widths[:3], mode, name="encoder")
        return VGG(self.encoder_widths, self.encoder_depths, self.encoder == "vgg16_bn", mode, name="encoder")

    @nn.nowrap
    def _head(self, name: str, mode: Mode) -> nn.Module:
        if name == "conv":
            return ConvHead(self.head_depth, mode, name="conv_head")
        return TransformerHead(
            self.head_depth, self.attention_heads, self.feedforward_width, self.dropout, mode, name="transformer_head"
        )


def architecture(network: CHSNet) -> dict[str, Any]:
    """The fields that say what the network is, as opposed to how it is run."""
    names = [field.name for field in dataclasses.fields(network)]
    return {name: getattr(network, name) for name in names if name not in _NOT_ARCHITECTURE}


def map_frozen(network: CHSNet, params: Variables, replace: Callable[[Array], Array]) -> Variables:
    """Applies `replace` to the parameters of the frozen stages."""
    frozen = tuple(f"block{stage}_" for stage in range(network.frozen_stages))
    blocks = params["encoder"].items()
    encoder = {name: jax.tree.map(replace, own) if name.startswith(frozen) else own for name, own in blocks}
    return {**params, "encoder": encoder}


def transposed(variables: Variables) -> Variables:
    """The variables that give a transposed image the transposed maps. Only the kernels tell rows from columns."""
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1) if leaf.ndim == 4 else leaf, variables)


def initial_variables(network: CHSNet, key: Array) -> Variables:
    return dict(network.init(key, jnp.zeros((1, ENCODER_STRIDE, ENCODER_STRIDE, 3))))


def variable_shapes(network: CHSNet) -> Variables:
    return jax.eval_shape(lambda: initial_variables(network, jax.random.key(0)))


def fits(variables: Variables, network: CHSNet) -> bool:
    return jax.tree.map(lambda leaf: leaf.shape, variables) == jax.tree.map(
        lambda leaf: leaf.shape, variable_shapes(network)
    )


def normalise(pixels: Real[jax.typing.ArrayLike, "*shape 3"]) -> Float[Array, "*shape 3"]:
    """Turns RGB values from 0 to 255 into the network's input."""
    return (jnp.asarray(pixels, jnp.float32) / 255 - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)
