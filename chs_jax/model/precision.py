"""What to compute in, on the device at hand."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

TRAINING_PRECISIONS = ("auto", "float32", "bfloat16")
PRECISIONS = (*TRAINING_PRECISIONS, "int8")


def compute_dtype(precision: str) -> DTypeLike:
    """Resolves one of `PRECISIONS`: "auto" is bfloat16 on a GPU or TPU, and float32 on a CPU."""
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {PRECISIONS}, not {precision!r}.")
    on_cpu = jax.default_backend() == "cpu"
    if precision == "int8" and not (on_cpu and _has_vnni()):
        raise ValueError("int8 is known to be faster only on CPUs with AVX-512 VNNI. Leave the precision at auto.")
    if precision == "auto":
        precision = "float32" if on_cpu else "bfloat16"
    return jnp.dtype(precision)


def _has_vnni() -> bool:
    try:  # NumPy keeps this private, so nothing but int8 may depend on it.
        from numpy._core._multiarray_umath import __cpu_features__
    except ImportError as error:
        raise ValueError("This NumPy does not say whether the CPU suits int8. Leave the precision at auto.") from error
    return bool(__cpu_features__.get("AVX512VNNI"))
