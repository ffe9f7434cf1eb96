"""DINOv2 (Oquab and others, TMLR 2024): a vision transformer that was trained without labels."""

import functools
from collections.abc import Iterator
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from chs_jax.model import ports
from chs_jax.model.blocks import LayerSettings, dense
from chs_jax.model.encoders.base import EncoderModule
from chs_jax.model.padding import ValidSize
from chs_jax.model.transformer import SelfAttention
from chs_jax.model.upsampling import bicubic_matrix

PATCH = 14
# The position table has so many patches along each side.
TABLE_SIDE = 37
_initial = nn.initializers.normal(0.02)


class DINOv2Small(EncoderModule):
    """Returns the outputs of four of its layers side by side, each through the last norm. It has its own sizes."""

    width: ClassVar[int] = 384
    attention_heads: ClassVar[int] = 6
    kept_layers: ClassVar[tuple[int, ...]] = (3, 6, 9, 12)

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns channels"]:
        dtype, (batch, height, width, _) = self.settings.dtype, images.shape
        rows, columns = height // PATCH, width // PATCH
        embed = nn.Conv(self.width, (PATCH, PATCH), PATCH, "VALID", dtype=dtype, name="embedding")
        class_token = jnp.tile(self.param("class_token", _initial, (1, 1, self.width)), (batch, 1, 1))
        tokens = jnp.concatenate([class_token, embed(images).reshape(batch, -1, self.width)], axis=1)
        # The sum of the layers' outputs stays float32, as a few of its channels are far larger than the rest.
        tokens += self._positions(rows, columns)
        norm, kept = nn.LayerNorm(dtype=dtype, name="norm"), []
        for index in range(self.kept_layers[-1]):
            tokens = Layer(self.attention_heads, self.settings, name=f"layer{index}")(tokens)
            kept += [norm(tokens[:, 1:])] if index + 1 in self.kept_layers else []
        return jnp.concatenate(kept, axis=-1).reshape(batch, rows, columns, -1)

    @nn.nowrap
    def _positions(self, rows: int, columns: int) -> Array:
        """The class token's, then the table resized to the picture."""
        table = self.param("positions", _initial, (1, 1 + TABLE_SIDE**2, self.width))[0]
        down, across = bicubic_matrix(TABLE_SIDE, rows), bicubic_matrix(TABLE_SIDE, columns)
        # One einsum would transpose the whole table.
        resized = across @ (down @ table[1:].reshape(TABLE_SIDE, -1)).reshape(rows, TABLE_SIDE, -1)
        return jnp.concatenate([table[:1], resized.reshape(rows * columns, -1)])

    @classmethod
    def transformers_ports(cls, depths: tuple[int, ...]) -> Iterator[ports.Port]:
        yield ports.Port("embeddings.cls_token", "params/encoder/class_token", (0, 1, 2))
        yield ports.Port("embeddings.position_embeddings", "params/encoder/positions", (0, 1, 2))
        yield from ports.conv_block("embeddings.patch_embeddings.projection", None, "encoder/embedding")
        yield from ports.norm_layer("layernorm", "encoder/norm")
        linears = {f"attention.attention.{name}": f"attention/{name}" for name in ("query", "key", "value")}
        linears |= {"attention.output.dense": "attention/output", "mlp.fc1": "expand", "mlp.fc2": "contract"}
        for index in range(cls.kept_layers[-1]):
            source, target = f"encoder.layer.{index}", f"encoder/layer{index}"
            for theirs, ours in linears.items():
                yield from ports.weighted_layer(f"{source}.{theirs}", f"{target}/{ours}", ports.LINEAR)
            for number, part in enumerate(("attention", "feedforward"), start=1):
                yield from ports.norm_layer(f"{source}.norm{number}", f"{target}/{part}_norm")
                yield ports.Port(f"{source}.layer_scale{number}.lambda1", f"params/{target}/{part}_scale")


class Layer(nn.Module):
    """Pre-norm, with a learnt scale on each branch."""

    attention_heads: int
    settings: LayerSettings

    @nn.compact
    def __call__(self, tokens: Float[Array, "batch tokens width"]) -> Float[Array, "batch tokens width"]:
        width, norm = tokens.shape[-1], functools.partial(nn.LayerNorm, dtype=self.settings.dtype)
        attention = SelfAttention(self.attention_heads, 0.0, self.settings, name="attention")
        attended = attention(norm(name="attention_norm")(tokens), None)
        tokens += self.param("attention_scale", nn.initializers.ones, (width,)) * attended
        hidden = dense(self.settings, 4 * width, _initial, "expand")(norm(name="feedforward_norm")(tokens))
        # The exact GELU. JAX's own takes erfc, which is slower.
        hidden = hidden / 2 * (1 + jax.lax.erf(hidden * 0.5**0.5))
        contracted = dense(self.settings, width, _initial, "contract")(hidden)
        return tokens + self.param("feedforward_scale", nn.initializers.ones, (width,)) * contracted
