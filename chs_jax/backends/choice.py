"""Chooses what to compute in, and how, on the device at hand."""

import jax
import jax.numpy as jnp

from chs_jax.backends.bfloat16 import BFloat16Products
from chs_jax.backends.cpu import CPUArithmetic, cpu_has
from chs_jax.backends.fused import FusedArithmetic
from chs_jax.backends.int8 import Int8Arithmetic
from chs_jax.model.network import CHSNet
from tfds_builders.common.errors import InputError

TRAINING_PRECISIONS = ("auto", "float32", "bfloat16")
PRECISIONS = (*TRAINING_PRECISIONS, "int8")


def for_this_device(network: CHSNet, precision: str | None = None, *, inference: bool = False) -> CHSNet:
    """The same network, for the same variables, with the fastest arithmetic that JAX's default device has.

    `precision` is one of `PRECISIONS`, or None to keep the network's `dtype`. "auto" is bfloat16 on a GPU or TPU, and
    float32 on a CPU. For `inference` on a CPU with AVX-512 BF16, its matrix products take bfloat16 factors. On a CPU
    the result has no forward-mode derivatives, and in int8 it cannot train.

    >>> network = chs_jax.for_this_device(chs_jax.CHSNet(stride=4), "bfloat16")
    >>> network.stride, network.dtype.name
    (4, 'bfloat16')
    """
    if precision not in (*PRECISIONS, None):
        raise InputError(f"precision must be one of {PRECISIONS}, not {precision!r}.")
    on_cpu = jax.default_backend() == "cpu"
    if precision == "int8":
        if not (on_cpu and cpu_has("AVX512VNNI")):
            raise InputError("int8 is known to be faster only on CPUs with AVX-512 VNNI. Leave the precision at auto.")
        return network.clone(dtype=jnp.dtype("float32"), arithmetic=Int8Arithmetic())
    if precision == "auto" and inference and on_cpu and cpu_has("AVX512BF16"):
        return network.clone(dtype=jnp.dtype("float32"), arithmetic=BFloat16Products())
    if precision == "auto":
        precision = "float32" if on_cpu else "bfloat16"
    dtype = jnp.dtype(precision or network.dtype)
    return network.clone(
        dtype=dtype, arithmetic=CPUArithmetic() if on_cpu and dtype == "float32" else FusedArithmetic()
    )
