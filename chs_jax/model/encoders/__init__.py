"""The table of encoders: the choices for `model.encoder`, and what each one promises. `base.py` explains a row."""

import inspect
import operator
from pathlib import PurePath

import jax

from chs_jax.model.encoders.base import Encoder, Pretrained
from chs_jax.model.encoders.dinov2 import PATCH, DINOv2Small
from chs_jax.model.encoders.resnet import ResNet18
from chs_jax.model.encoders.vgg import VGG, BatchNormVGG

_BLOCKS = ("block0_", "block1_", "block2_", "block3_", "block4_")
# In torchvision's names and in timm's.
_VGG_CLASSIFIER = ("classifier.", "pre_logits.", "head.")

ENCODERS = {
    "vgg16": Encoder(
        VGG,
        stages=_BLOCKS,
        pretrained=Pretrained(
            "timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", VGG.torchvision_ports, _VGG_CLASSIFIER
        ),
        masks_padding=True,
        commutes_with_transposing=True,
    ),
    "vgg16_bn": Encoder(
        BatchNormVGG,
        stages=_BLOCKS,
        pretrained=Pretrained(
            "timm/vgg16_bn.tv_in1k",
            "f2d1d9661fb46b2cc78f53774d4d62af156060d6",
            BatchNormVGG.torchvision_ports,
            _VGG_CLASSIFIER,
        ),
        masks_padding=True,
        commutes_with_transposing=True,
    ),
    "resnet18": Encoder(
        ResNet18,
        width=operator.itemgetter(2),
        stages=_BLOCKS[:4],
        pretrained=Pretrained(
            "timm/resnet18.a1_in1k",
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            ResNet18.torchvision_ports,
            ("layer4.", "fc."),
        ),
        masks_padding=True,
        commutes_with_transposing=True,
    ),
    "dinov2_small": Encoder(
        DINOv2Small,
        cell=PATCH,
        width=lambda _: DINOv2Small.width * len(DINOv2Small.kept_layers),
        pretrained=Pretrained(
            "facebook/dinov2-small",
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            DINOv2Small.transformers_ports,
            ("embeddings.mask_token",),
            frozen_sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        ),
        tile=19 * PATCH,
    ),
}
BUILT_IN = tuple(ENCODERS)


def register_encoder(name: str, encoder: Encoder) -> None:
    """Makes `name` a choice for `model.encoder`, in place of any encoder of your own that had it.

    >>> from chs_jax.model.encoders.vgg import VGG
    >>> chs_jax.register_encoder("my_vgg", chs_jax.Encoder(VGG))
    >>> chs_jax.CHSNet(encoder="my_vgg").cell
    16
    """
    if name in BUILT_IN:
        raise ValueError(f"Stored models rely on what {name!r} means. Choose another name.")
    if name in ENCODERS:  # JAX knows a traced network only by its fields, of which the name is one.
        jax.clear_caches()
    ENCODERS[name] = encoder


def file_of(name: str) -> str:
    """The name of the file in which the encoder's `__call__` is written."""
    return PurePath(inspect.getfile(inspect.unwrap(ENCODERS[name].module.__call__))).name
