"""Chooses what to compute in, and how, on the device at hand."""

import jax
import jax.numpy as jnp

from chs_jax.backends.cpu import CPUArithmetic
from chs_jax.backends.fused import FusedArithmetic
from chs_jax.backends.int8 import Int8Arithmetic
from chs_jax.model.network import CHSNet
from tfds_builders.common.errors import InputError

TRAINING_PRECISIONS = ("auto", "float32", "bfloat16")
PRECISIONS = (*TRAINING_PRECISIONS, "int8")


def for_this_device(network: CHSNet, precision: str | None = None) -> CHSNet:
    """The same network, for the same variables, with the fastest arithmetic that JAX's default device has.

    `precision` is one of `PRECISIONS`, or None to keep the network's `dtype`. "auto" is bfloat16 on a GPU or TPU, and
    float32 on a CPU. On a CPU the result has no forward-mode derivatives, and in int8 it cannot train.

    >>> network = chs_jax.for_this_device(chs_jax.CHSNet(stride=4), "bfloat16")
    >>> network.stride, network.dtype.name
    (4, 'bfloat16')
    """
    if precision not in (*PRECISIONS, None):
        raise InputError(f"precision must be one of {PRECISIONS}, not {precision!r}.")
    on_cpu = jax.default_backend() == "cpu"
    if precision == "int8":
        if not (on_cpu and _has_vnni()):
            raise InputError("int8 is known to be faster only on CPUs with AVX-512 VNNI. Leave the precision at auto.")
        return network.clone(dtype=jnp.dtype("float32"), arithmetic=Int8Arithmetic())
    if precision == "auto":
        precision = "float32" if on_cpu else "bfloat16"
    dtype = jnp.dtype(precision or network.dtype)
    return network.clone(
        dtype=dtype, arithmetic=CPUArithmetic() if on_cpu and dtype == "float32" else FusedArithmetic()
    )


def _has_vnni() -> bool:
    try:  # NumPy keeps this private, so nothing but int8 may depend on it.
        from numpy._core._multiarray_umath import __cpu_features__
    except ImportError as error:
        raise InputError("This NumPy does not say whether the CPU suits int8. Leave the precision at auto.") from error
    return bool(__cpu_features__.get("AVX512VNNI"))
