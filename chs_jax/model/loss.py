"""Cross-head supervision (Dai, Huang, Gao, Shan and Zhang, ICASSP 2023)."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

# The paper's, for ShanghaiTech Part A. The network predicts people times DENSITY_SCALE.
MAX_NOISE_RATIO, MAX_BLEND, DENSITY_SCALE = 0.1, 1.0, 100.0


def cross_head_loss(
    conv: Float[ArrayLike, "batch _ _"],
    transformer: Float[ArrayLike, "batch _ _"],
    target: Float[ArrayLike, "batch _ _"],
    *,
    progress: ArrayLike,
    max_noise_ratio: float = MAX_NOISE_RATIO,
    max_blend: float = MAX_BLEND,
) -> Float[Array, ""]:
    """Squared error in which each head's worst cells take part of their target from the other head.

    The sum over cells, images and both heads. Gradients flow through the other head's prediction too.

    Args:
        conv: The convolution head's maps.
        transformer: The transformer head's maps.
        target: The labelled density, at the same stride and scale.
        progress: epoch / epochs, from 0 to 1. It may be traced, so one compilation serves a whole run.
        max_noise_ratio: The share of each image's cells that count as mislabelled at progress 1.
        max_blend: The other head's share of those cells' targets at progress 1.

    >>> conv, transformer, target = jnp.ones((1, 4, 4)), jnp.zeros((1, 4, 4)), jnp.zeros((1, 4, 4))
    >>> float(chs_jax.cross_head_loss(conv, transformer, target, progress=0.0))
    16.0
    """
    shapes = [jnp.shape(maps) for maps in (conv, transformer, target)]
    if len(set(shapes)) > 1 or len(shapes[0]) != 3:
        raise ValueError(f"expected three maps of one shape (batch, height, width), received {shapes}")
    conv, transformer, target = (
        jnp.asarray(maps, jnp.float32).reshape(shapes[0][0], -1) for maps in (conv, transformer, target)
    )
    blend = max_blend * progress

    def head_loss(own: Array, other: Array) -> Array:
        noisy = _largest_errors(jax.lax.stop_gradient(jnp.abs(own - target)), max_noise_ratio, progress)
        return squared_error(own, jnp.where(noisy, blend * other + (1 - blend) * target, target))

    return head_loss(conv, transformer) + head_loss(transformer, conv)


def squared_error(prediction: Float[Array, "*shape"], target: Float[Array, "*shape"]) -> Float[Array, ""]:
    return jnp.sum(jnp.square(prediction - target))


def pooled_count_error(
    prediction: Float[Array, "batch rows columns"], target: Float[Array, "batch rows columns"], cells: int
) -> Float[Array, ""]:
    """The absolute errors of the counts in blocks of `cells` x `cells`, added up."""
    errors = jnp.pad(prediction - target, [(0, 0), *((0, -size % cells) for size in target.shape[1:])])
    return jnp.abs(errors.reshape(len(errors), -1, cells, errors.shape[2] // cells, cells).sum(axis=(2, 4))).sum()


def _largest_errors(
    errors: Float[Array, "batch cells"], max_ratio: float, progress: ArrayLike
) -> Bool[Array, "batch cells"]:
    """Marks each image's floor(cells * max_ratio * progress) largest errors, and those that tie with them."""
    most = errors.shape[1] * max_ratio
    if most < 1:
        return jnp.zeros(errors.shape, bool)
    # top_k needs a static k, so take the largest of the run and index its result.
    largest, _ = jax.lax.top_k(errors, min(math.floor(most) + 1, errors.shape[1]))
    k = jnp.floor(most * progress).astype(int)
    # XLA may compute `errors` twice with different rounding, and the k-th error could then miss a threshold equal to
    # itself. So the threshold lies halfway between the k-th error and the next.
    threshold = jnp.take(largest, k + jnp.arange(-1, 1), axis=1, mode="fill", fill_value=0).mean(axis=1, keepdims=True)
    return (k > 0) & (errors >= threshold)
