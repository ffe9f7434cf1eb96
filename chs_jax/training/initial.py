"""The variables that a run begins with: fresh, with a pretrained encoder, or those of another model."""

import jax
from flax import traverse_util
from ml_collections import ConfigDict

from chs_jax.data.masks import WHOLE_PICTURE
from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import CHSNet, architecture
from chs_jax.model.variables import Variables, fits, initial_variables, merged, with_adapters
from chs_jax.weights.locate import open_model
from chs_jax.weights.pretrained import RANDOM, pretrained_encoder
from tfds_builders.common.errors import InputError


def starting_variables(config: ConfigDict, network: CHSNet) -> Variables:
    if config.init_from:
        return _fine_tuning_start(config, network)
    is_loaded = config.encoder_weights != RANDOM and not ENCODERS[network.encoder].is_frozen
    pretrained = pretrained_encoder(network, config.encoder_weights) if is_loaded else {}
    return merged(jax.jit(initial_variables, static_argnums=0)(network, jax.random.key(config.seed)), pretrained)


def _fine_tuning_start(config: ConfigDict, network: CHSNet) -> Variables:
    path = config.init_from
    model = open_model(path)
    if model.mask and not config.data.mask:
        raise InputError(
            f"init_from={path} counts only inside a mask. Give these pictures' mask with --config.data.mask=FILE, "
            f"or --config.data.mask={WHOLE_PICTURE} if they are labelled everywhere."
        )
    variables = with_adapters(model.variables, network, jax.random.key(config.seed))
    if not fits(variables, network):
        theirs, ours = architecture(model.network), architecture(network)
        differences = ", ".join(f"model.{key}={theirs[key]}" for key in ours if theirs[key] != ours[key])
        raise InputError(f"init_from={path} does not fit this config's network. That model has {differences}.")
    # With another stride or density scale, a cell has to hold another number for the count to stay the same.
    factor = (network.stride / model.network.stride) ** 2 * config.loss.density_scale / model.density_scale
    flat = traverse_util.flatten_dict(variables)
    outputs = {
        path: factor * leaf for path, leaf in flat.items() if path[1].endswith("regressor") and path[2] == "output"
    }
    return traverse_util.unflatten_dict(flat | outputs)
