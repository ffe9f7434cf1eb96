"""torchvision's ImageNet weights for the encoder."""

import re
from pathlib import Path

from chs_jax.model.network import CHSNet, Variables, variable_shapes
from chs_jax.weights import porting
from tfds_builders.errors import InputError

HUB_NAMES = {"vgg16": "timm/vgg16.tv_in1k", "vgg16_bn": "timm/vgg16_bn.tv_in1k"}
# torchvision's and timm's names for the layers after the encoder.
_CLASSIFIER = ("classifier.", "pre_logits.", "head.")


def imagenet_encoder(network: CHSNet, weights: str = "imagenet") -> Variables:
    """The encoder's variables alone, from "imagenet", a name on the Hugging Face hub, or a local file."""
    state_dict = porting.read_state_dict(_locate(HUB_NAMES[network.encoder] if weights == "imagenet" else weights))
    features = {name: tensor for name, tensor in state_dict.items() if not name.startswith(_CLASSIFIER)}
    has_norm = network.encoder == "vgg16_bn"
    table = [
        row
        for position, target in porting.encoder_positions(network, layers_per_block=3 if has_norm else 2)
        for row in porting.conv_block(f"features.{position}", f"features.{position + 1}" if has_norm else None, target)
    ]
    return porting.port(features, table, variable_shapes(network), f"encoder_weights={weights}, as {network.encoder},")


def _locate(weights: str) -> Path:
    path = Path(weights).expanduser()
    is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights) and path.suffix not in (".safetensors", ".pth", ".pt")
    if path.exists() or not is_hub_name:
        return path

    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(weights, "model.safetensors"))
    except Exception as error:  # Which errors the client raises depends on its version and HTTP library.
        raise InputError(
            f"Could not download the ImageNet weights {weights} ({type(error).__name__}). Fetch model.safetensors "
            f"from https://huggingface.co/{weights} and pass --config.encoder_weights=FILE."
        ) from error
