"""CHS-Net (Dai, Huang, Gao, Shan and Zhang, ICASSP 2023)."""

import dataclasses
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from chs_jax.model.arithmetic import Arithmetic
from chs_jax.model.blocks import ConvBlock, LayerSettings
from chs_jax.model.encoders import ENCODERS
from chs_jax.model.heads import ConvHead, Regressor
from chs_jax.model.padding import ValidSize, shrunk
from chs_jax.model.transformer import TransformerHead
from tfds_builders.common.errors import InputError
from tfds_builders.common.settings import NOT_NEGATIVE, POSITIVE, SIZES, UNDER_ONE, Rule, check_fields, one_of

HEADS = {"both": ("conv", "transformer"), "conv": ("conv",), "transformer": ("transformer",)}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# What `normalise` turns into zeros.
NEUTRAL_COLOUR = tuple(round(255 * channel) for channel in IMAGENET_MEAN)

_FIVE = Rule("one number for each of the 5 stages", lambda sizes: len(sizes) == 5)
_FLOATING = Rule("a floating-point type", lambda dtype: jnp.issubdtype(dtype, jnp.floating))
_HOW_IT_RUNS = ("dtype", "arithmetic", "axis_name", "frozen_statistics", "parent", "name")


class CHSNet(nn.Module):
    """One encoder and two heads, each of which predicts a density map. The defaults are the paper's.

    Attributes:
        encoder: A name in `ENCODERS`.
        stride: Image pixels along the side of one density cell.
        heads: "both", or the one head to keep: "conv" or "transformer".
        encoder_widths: Channels in each stage. ResNet-18 takes the first three, and has its own depths.
        frozen_stages: How many of the encoder's first stages training leaves as they are.
        head_width: Channels in both heads, reached by one more block. 0: the encoder's own, without that block.
        gradient_leak: The slope that gradients see where the last ReLU is at zero. The maps stay the same.
        dtype: What the layers compute in. Parameters, statistics and the maps stay float32.
        arithmetic: How convolutions and the like are computed. `for_this_device` sets the fastest way.
        axis_name: The `pmap` axis over which BatchNorm pools its statistics.
        frozen_statistics: Whether BatchNorm keeps to its running statistics in training too.
        neck_size: The kernel's side in the block that reaches `head_width`.
        feature_dropout: The share of the encoder's channels that training drops from each crop.
        adapter_rank: The rank of the updates that training learns for a frozen encoder's linear layers. 0: none.

    >>> network, images = chs_jax.CHSNet(stride=8), jnp.zeros((1, 64, 96, 3))
    >>> maps, variables = jax.eval_shape(network.init_with_output, jax.random.key(0), images)
    >>> maps["conv"].shape, maps["transformer"].shape
    ((1, 8, 12), (1, 8, 12))
    """

    encoder: str = "vgg16"
    stride: int = 2
    heads: Annotated[str, one_of(HEADS)] = "both"
    encoder_widths: Annotated[tuple[int, ...], SIZES, _FIVE] = (64, 128, 256, 512, 512)
    encoder_depths: Annotated[tuple[int, ...], SIZES, _FIVE] = (2, 2, 3, 3, 3)
    frozen_stages: Annotated[int, NOT_NEGATIVE] = 0
    head_width: Annotated[int, NOT_NEGATIVE] = 0
    head_depth: Annotated[int, POSITIVE] = 4
    attention_heads: Annotated[int, POSITIVE] = 2
    feedforward_width: Annotated[int, POSITIVE] = 2048
    regressor_widths: Annotated[tuple[int, ...], SIZES, Rule("one or more numbers", bool)] = (256, 128, 64)
    dropout: Annotated[float, UNDER_ONE] = 0.1
    gradient_leak: Annotated[float, UNDER_ONE] = 0.0
    dtype: Annotated[DTypeLike, _FLOATING] = jnp.float32
    axis_name: str | None = None
    frozen_statistics: bool = False
    arithmetic: Arithmetic = dataclasses.field(default_factory=Arithmetic)
    neck_size: Annotated[int, one_of((1, 3))] = 3
    feature_dropout: Annotated[float, UNDER_ONE] = 0.0
    adapter_rank: Annotated[int, NOT_NEGATIVE] = 0

    def __call__(
        self,
        images: Float[jax.typing.ArrayLike, "batch height width 3"],
        *,
        train: bool = False,
        valid_hw: ValidSize = None,
    ) -> dict[str, Float[Array, "batch rows columns"]]:
        """Maps images from `normalise` to each head's density. Sizes are floored to a multiple of `cell`.

        With `valid_hw`, the result is that of the images cut to this size, and zero beyond. Inference only.
        """
        if valid_hw is not None and train:
            raise ValueError("valid_hw is for inference: in training, padding would enter BatchNorm's statistics")
        features = self.encode(images, train=train, valid_hw=valid_hw)
        return self.decode(features, train=train, valid_hw=shrunk(valid_hw, self.cell))

    @nn.compact
    def encode(
        self,
        images: Float[jax.typing.ArrayLike, "batch height width 3"],
        *,
        train: bool = False,
        valid_hw: ValidSize = None,
    ) -> Float[Array, "batch rows columns channels"]:
        encoder, images = ENCODERS[self.encoder], jnp.asarray(images)
        if valid_hw is not None and not encoder.masks_padding:
            raise ValueError(f"valid_hw needs an encoder that masks padding, and {self.encoder!r} does not")
        module = encoder.module(self.encoder_widths, self.encoder_depths, self._layer_settings(train), name="encoder")
        with jax.default_matmul_precision(self.arithmetic.matmul_precision(self.dtype)):
            features = module(images, valid_hw)
        batch, height, width, _ = images.shape
        promised = (batch, height // self.cell, width // self.cell, encoder.width(self.encoder_widths))
        if features.shape != promised:
            raise InputError(
                f"The encoder {self.encoder!r} turned images of shape {images.shape} into {features.shape}, where its "
                f"`cell` and `width` promise {promised}."
            )
        return features

    @nn.compact
    def decode(
        self, features: Float[Array, "batch height width channels"], *, train: bool = False, valid_hw: ValidSize = None
    ) -> dict[str, Float[Array, "batch rows columns"]]:
        """From the encoder's features to each head's density. Here `valid_hw` is in the encoder's cells."""
        settings = self._layer_settings(train)
        with jax.default_matmul_precision(self.arithmetic.matmul_precision(self.dtype)):
            if train and self.feature_dropout:
                factors = nn.Dropout(self.feature_dropout, deterministic=False)(jnp.ones_like(features[:, :1, :1]))
                # Without the barrier, XLA would work out each channel's factor again for every cell.
                features *= jax.lax.optimization_barrier(factors)
            if self.head_width:
                features = ConvBlock(self.head_width, settings, self.neck_size, name="neck")(features, valid_hw)
            return {name: self._density(name, features, valid_hw, settings) for name in HEADS[self.heads]}

    @nn.nowrap
    def _layer_settings(self, train: bool) -> LayerSettings:
        return LayerSettings(
            train, self.dtype, self.arithmetic, self.axis_name, self.frozen_stages, self.frozen_statistics
        )

    @nn.nowrap
    def _density(self, name: str, features: Array, valid_hw: ValidSize, settings: LayerSettings) -> Array:
        head: nn.Module
        if name == "conv":
            head = ConvHead(self.head_depth, settings, name="conv_head")
        else:
            sizes = (self.head_depth, self.attention_heads, self.feedforward_width)
            head = TransformerHead(*sizes, self.dropout, settings, name="transformer_head")
        upsampling = self.cell // self.stride
        regressor = Regressor(self.regressor_widths, upsampling, self.gradient_leak, settings, name=f"{name}_regressor")
        return regressor(head(features, valid_hw), valid_hw)

    @property
    def cell(self) -> int:
        """Image pixels along the side of one of the encoder's cells."""
        return ENCODERS[self.encoder].cell

    @property
    def has_fixed_features(self) -> bool:
        """Whether training changes nothing in `encode`, which can then run in the input pipeline."""
        return ENCODERS[self.encoder].is_frozen and not self.adapter_rank

    def __post_init__(self) -> None:
        check_fields(self)
        if (encoder := ENCODERS.get(self.encoder)) is None:
            raise InputError(f"encoder must be {one_of(ENCODERS).wanted}, not {self.encoder!r}.")
        strides = one_of([stride for stride in range(1, encoder.cell + 1) if encoder.cell % stride == 0])
        if not strides.holds(self.stride):
            raise InputError(f"stride must be {strides.wanted}, not {self.stride!r}.")
        if self.frozen_stages and not encoder.stages:
            raise InputError(f"frozen_stages must be 0, since the encoder {self.encoder!r} names no stages.")
        if self.adapter_rank and not encoder.is_frozen:
            raise InputError(f"adapter_rank must be 0, since the encoder {self.encoder!r} is trained itself.")
        if (width := self.head_width or encoder.width(self.encoder_widths)) % self.attention_heads:
            raise InputError(f"attention_heads must divide the heads' width, {width}.")
        super().__post_init__()


def architecture(network: CHSNet) -> dict[str, Any]:
    """The fields that say what the network is, as opposed to how it runs."""
    names = [field.name for field in dataclasses.fields(network)]
    return {name: getattr(network, name) for name in names if name not in _HOW_IT_RUNS}


def normalise(pixels: Real[jax.typing.ArrayLike, "*shape 3"]) -> Float[Array, "*shape 3"]:
    """Turns RGB values from 0 to 255 into the network's input.

    >>> normalise(jnp.full((1, 64, 96, 3), 255, jnp.uint8)).shape
    (1, 64, 96, 3)
    """
    return (jnp.asarray(pixels, jnp.float32) / 255 - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)
