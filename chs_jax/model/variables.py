"""Making, checking and rearranging a network's variables."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array

from chs_jax.model.adapters import ADAPTERS, adapted, initial_adapters
from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import CHSNet
from tfds_builders.common.errors import InputError

# Flax's nested dictionaries: "params" and "batch_stats".
Variables = dict[str, Any]


def initial_variables(network: CHSNet, key: Array) -> Variables:
    """Those that are trained and stored, so without a frozen encoder's."""
    if not (encoder := ENCODERS[network.encoder]).is_frozen:
        return dict(network.init(key, jnp.zeros((1, network.cell, network.cell, 3))))
    features = jnp.zeros((1, 1, 1, encoder.width(network.encoder_widths)))
    return with_adapters(dict(network.init(key, features, method=CHSNet.decode)), network, key)


def with_adapters(variables: Variables, network: CHSNet, key: Array) -> Variables:
    """Adds fresh adapters, which change no count, if the network has adapters and `variables` have none."""
    if not network.adapter_rank or ADAPTERS in variables["params"]:
        return variables
    adapters = initial_adapters(encoder_shapes(network), network.adapter_rank, key)
    return merged(variables, {"params": {ADAPTERS: adapters}})


def encoder_shapes(network: CHSNet) -> Variables:
    images = jax.ShapeDtypeStruct((1, network.cell, network.cell, 3), jnp.float32)
    return jax.eval_shape(lambda images: network.init(jax.random.key(0), images, method=CHSNet.encode), images)


def merged(variables: Variables, others: Variables) -> Variables:
    return traverse_util.unflatten_dict(traverse_util.flatten_dict(variables) | traverse_util.flatten_dict(others))


def with_frozen_encoder(variables: Variables, frozen: Variables) -> Variables:
    """What `CHSNet.apply` takes, from the stored variables and the published ones."""
    params = dict(variables["params"])
    if adapters := params.pop(ADAPTERS, None):
        frozen = adapted(frozen, adapters)
    return merged({**variables, "params": params}, frozen)


def variable_shapes(network: CHSNet) -> Variables:
    return jax.eval_shape(lambda: initial_variables(network, jax.random.key(0)))


def fits(variables: Variables, network: CHSNet) -> bool:
    return jax.tree.map(jnp.shape, variables) == jax.tree.map(lambda leaf: leaf.shape, variable_shapes(network))


def map_frozen(network: CHSNet, params: Variables, replace: Callable[[Array], Array]) -> Variables:
    """Applies `replace` to the parameters of the frozen stages."""
    if not (frozen := ENCODERS[network.encoder].stages[: network.frozen_stages]):
        return params
    modules = params["encoder"]
    if unknown := [stage for stage in frozen if not any(name.startswith(stage) for name in modules)]:
        raise InputError(f"The encoder {network.encoder!r} has no stage {unknown[0]!r}, only {', '.join(modules)}.")
    encoder = {name: jax.tree.map(replace, own) if name.startswith(frozen) else own for name, own in modules.items()}
    return {**params, "encoder": encoder}


def transposed(variables: Variables) -> Variables:
    """The variables that give a transposed image the transposed maps, if the encoder commutes with transposing."""
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1) if leaf.ndim == 4 else leaf, variables)
