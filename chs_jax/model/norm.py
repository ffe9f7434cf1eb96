"""BatchNorm as a scale and a shift for each channel, which its caller applies wherever that is cheapest."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_MOMENTUM, _EPSILON = 0.9, 1e-5
# Each channel's mean and mean square.
Moments = tuple[Float[Array, " channels"], Float[Array, " channels"]]


def moments_of(maps: Float[Array, "batch height width channels"]) -> Moments:
    maps = maps.astype(jnp.float32)
    return maps.mean(axis=(0, 1, 2)), jnp.square(maps).mean(axis=(0, 1, 2))


class BatchNorm(nn.Module):
    """Has the variables of `flax.linen.BatchNorm`, and updates them as that does."""

    use_running_average: bool
    axis_name: str | None

    @nn.compact
    def __call__(
        self, moments: Callable[[], Moments], bias: Float[Array, " channels"]
    ) -> tuple[Float[Array, " channels"], Float[Array, " channels"]]:
        """Returns the scale and shift for which `maps * scale + shift` normalises `maps + bias`.

        `moments` measures `maps`. The batch's mean cancels the bias, so its gradient is zero and costs nothing.
        """
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, bias.shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, bias.shape)
        if self.use_running_average:
            mean, variance = running_mean.value - bias, running_variance.value
        else:
            both = jnp.stack(moments())
            mean, mean_square = jax.lax.pmean(both, self.axis_name) if self.axis_name else both
            variance = jnp.maximum(mean_square - jnp.square(mean), 0)
            if not self.is_initializing():
                running_mean.value = _MOMENTUM * running_mean.value + (1 - _MOMENTUM) * (mean + bias)
                running_variance.value = _MOMENTUM * running_variance.value + (1 - _MOMENTUM) * variance
        scale = self.param("scale", nn.initializers.ones, bias.shape) * jax.lax.rsqrt(variance + _EPSILON)
        return scale, self.param("bias", nn.initializers.zeros, bias.shape) - mean * scale
