"""Refuses impossible settings before any work starts."""

from ml_collections import ConfigDict

from chs_jax.config.sections import PREFIXES, read
from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import CHSNet
from chs_jax.weights.pretrained import RANDOM
from tfds_builders.common.errors import InputError


def check(config: ConfigDict) -> None:
    """Each owner checks its own keys. The checks here are those that span two owners."""
    for owner in PREFIXES:
        read(owner, config)
    network = read(CHSNet, config)
    if config.data.crop % network.cell:
        raise InputError(f"data.crop must be a positive multiple of {network.cell}, not {config.data.crop}.")
    encoder = ENCODERS[network.encoder]
    if encoder.tile not in (None, config.data.crop):
        raise InputError(f"data.crop must be {encoder.tile}, the size that {network.encoder} always sees.")
    if encoder.is_frozen and config.encoder_weights == RANDOM:
        raise InputError(f"encoder_weights cannot be {RANDOM}, since {network.encoder} is never trained.")
    if config.teacher and network.has_fixed_features:
        raise InputError(f"teacher needs model.adapter_rank over 0, or an encoder other than {network.encoder}.")
    if config.data.unlabelled and not config.teacher:
        raise InputError("data.unlabelled needs a teacher, the model that labels those images.")
    if config.data.unlabelled and config.loss.terms:
        raise InputError("data.unlabelled cannot go with loss.terms, which would take its images for empty ones.")
    if config.loss.pooled_weight and any(side % network.stride for side in config.loss.pooled_sides):
        raise InputError(f"loss.pooled_sides must be multiples of model.stride, which is {network.stride}.")
    if config.data.rehearsal_probability and not config.init_from:
        raise InputError("data.rehearsal_probability needs init_from, the model that labels the scenes.")
