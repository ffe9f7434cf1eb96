"""An encoder's published weights, from the Hugging Face hub or from a file."""

import re
from pathlib import Path

from chs_jax.model.encoders import ENCODERS
from chs_jax.model.encoders.base import Pretrained
from chs_jax.model.network import CHSNet
from chs_jax.model.variables import Variables, variable_shapes
from chs_jax.weights import porting
from tfds_builders.common.errors import InputError

# The values of `encoder_weights` that name no file.
PUBLISHED, RANDOM = "imagenet", "random"


def pretrained_encoder(network: CHSNet, weights: str = PUBLISHED) -> Variables:
    """The encoder's variables alone. `weights` is `PUBLISHED`, a name on the hub, or a local file."""
    if (published := ENCODERS[network.encoder].pretrained) is None:
        raise InputError(f"The encoder {network.encoder!r} has no pretrained weights. Set encoder_weights={RANDOM}.")
    state_dict = porting.read_state_dict(_locate(published.repository if weights == PUBLISHED else weights, published))
    used = {name: tensor for name, tensor in state_dict.items() if not name.startswith(published.unused)}
    table = list(published.ports(network.encoder_depths))
    return porting.port(used, table, variable_shapes(network), f"encoder_weights={weights}, as {network.encoder},")


def _locate(weights: str, published: Pretrained) -> Path:
    path = Path(weights).expanduser()
    on_hub = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?:@([\w.-]+))?", weights)
    if path.exists() or not on_hub or path.suffix in (".safetensors", ".pth", ".pt"):
        return path
    name, revision = on_hub[1], on_hub[2] or (published.revision if on_hub[1] == published.repository else None)

    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors", revision=revision))
    except Exception as error:  # Which errors the client raises depends on its version and HTTP library.
        raise InputError(
            f"Could not download the pretrained weights {weights} ({type(error).__name__}). Fetch model.safetensors "
            f"from https://huggingface.co/{name} and pass --config.encoder_weights=FILE."
        ) from error
