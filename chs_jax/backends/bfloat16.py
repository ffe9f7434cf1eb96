"""Matrix products in bfloat16, for counting on a CPU that has instructions for them."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from chs_jax.backends.cpu import CPUArithmetic


class BFloat16Products(CPUArithmetic):
    """Only the factors are rounded. Sums, convolutions and all else stay float32."""

    def matmul_precision(self, dtype: DTypeLike) -> str:
        return "default"

    def matmul(self, left: Array, right: Array, result_dtype: DTypeLike | None = None) -> Array:
        # A CPU is fast at bfloat16 only with a float32 result.
        return super().matmul(left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), jnp.float32)

    def prepared(self, variables: PyTree) -> PyTree:
        """Rounds the linear layers' kernels once, but for the last, which has one column and is no product."""
        return jax.tree.map(
            lambda leaf: leaf.astype(jnp.bfloat16) if leaf.ndim == 2 and leaf.shape[1] > 1 else leaf, variables
        )
