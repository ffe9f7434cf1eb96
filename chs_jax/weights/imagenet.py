"""ImageNet weights for the encoder, under torchvision's names."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from chs_jax.model.network import CHSNet, Variables, variable_shapes
from chs_jax.weights import porting
from tfds_builders.errors import InputError

HUB_NAMES = {"vgg16": "timm/vgg16.tv_in1k", "vgg16_bn": "timm/vgg16_bn.tv_in1k", "resnet18": "timm/resnet18.a1_in1k"}
# So that an upload to the hub cannot change what a config trains from.
HUB_REVISIONS = {
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "timm/vgg16_bn.tv_in1k": "f2d1d9661fb46b2cc78f53774d4d62af156060d6",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
# torchvision's and timm's names for the layers after the encoder.
_UNUSED = ("classifier.", "pre_logits.", "head.", "layer4.", "fc.")


def imagenet_encoder(network: CHSNet, weights: str = "imagenet") -> Variables:
    """The encoder's variables alone, from "imagenet", a name on the Hugging Face hub, or a local file."""
    state_dict = porting.read_state_dict(_locate(HUB_NAMES[network.encoder] if weights == "imagenet" else weights))
    features = {name: tensor for name, tensor in state_dict.items() if not name.startswith(_UNUSED)}
    table = list(_resnet_table() if network.encoder == "resnet18" else _vgg_table(network))
    return porting.port(features, table, variable_shapes(network), f"encoder_weights={weights}, as {network.encoder},")


def _vgg_table(network: CHSNet) -> Iterator[porting.Port]:
    has_norm = network.encoder == "vgg16_bn"
    for position, target in porting.encoder_positions(network, layers_per_block=3 if has_norm else 2):
        yield from porting.conv_block(f"features.{position}", f"features.{position + 1}" if has_norm else None, target)


def _resnet_table() -> Iterator[porting.Port]:
    layers = [("conv1", "bn1", "block0_0")]
    for stage, index in itertools.product((1, 2, 3), (0, 1)):
        source, target = f"layer{stage}.{index}", f"block{stage}_{index}"
        layers.append((f"{source}.conv1", f"{source}.bn1", f"{target}/first"))
        layers.append((f"{source}.conv2", f"{source}.bn2", f"{target}/second"))
        if stage > 1 and index == 0:
            layers.append((f"{source}.downsample.0", f"{source}.downsample.1", f"{target}/shortcut"))
    for convolution, norm, target in layers:
        yield porting.Port(f"{convolution}.weight", f"params/encoder/{target}/kernel", porting.CONVOLUTION)
        yield from porting.batch_norm_layer(norm, f"encoder/{target}")


def _locate(weights: str) -> Path:
    path = Path(weights).expanduser()
    on_hub = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?:@([\w.-]+))?", weights)
    if path.exists() or not on_hub or path.suffix in (".safetensors", ".pth", ".pt"):
        return path
    name, revision = on_hub[1], on_hub[2] or HUB_REVISIONS.get(on_hub[1])

    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors", revision=revision))
    except Exception as error:  # Which errors the client raises depends on its version and HTTP library.
        raise InputError(
            f"Could not download the ImageNet weights {weights} ({type(error).__name__}). Fetch model.safetensors "
            f"from https://huggingface.co/{name} and pass --config.encoder_weights=FILE."
        ) from error
