"""An encoder's published weights, from the Hugging Face hub or from a file."""

import hashlib
import re
from pathlib import Path

from chs_jax.model.encoders import ENCODERS
from chs_jax.model.encoders.base import Pretrained
from chs_jax.model.network import CHSNet
from chs_jax.model.variables import Variables, encoder_shapes
from chs_jax.weights import porting
from tfds_builders.common.errors import InputError

# The two values of `encoder_weights` that are neither a file nor a name on the hub.
PUBLISHED, RANDOM = "imagenet", "random"


def pretrained_encoder(network: CHSNet, weights: str = PUBLISHED) -> Variables:
    """The encoder's variables alone. `weights` is `PUBLISHED`, a name on the hub, or a local file."""
    if (published := ENCODERS[network.encoder].pretrained) is None:
        raise InputError(f"The encoder {network.encoder!r} has no pretrained weights. Set encoder_weights={RANDOM}.")
    path = _locate(published.repository if weights == PUBLISHED else weights, published)
    state_dict = porting.read_state_dict(path)
    if published.frozen_sha256 and _sha256(path) != published.frozen_sha256:
        raise InputError(
            f"{path} is not the file that models with the encoder {network.encoder} were trained with. That is "
            f"{_address(published.repository, published.revision)}."
        )
    used = {name: tensor for name, tensor in state_dict.items() if not name.startswith(published.unused)}
    table = list(published.ports(network.encoder_depths))
    return porting.port(used, table, encoder_shapes(network), f"encoder_weights={weights}, as {network.encoder},")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _address(repository: str, revision: str | None) -> str:
    return f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/model.safetensors"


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
            f"Could not download the pretrained weights {weights} ({type(error).__name__}). Fetch "
            f"{_address(name, revision)} some other way. Give it to training as --config.encoder_weights=FILE, to "
            "other commands as --encoder-weights=FILE, or to chs_jax.load as encoder_weights=."
        ) from error
