"""Rows of the tables that say where each of a PyTorch model's tensors goes."""

from collections.abc import Iterator
from typing import NamedTuple

CONVOLUTION, LINEAR = (2, 3, 1, 0), (1, 0)


class Port(NamedTuple):
    """A name in a PyTorch state dict, and a path in Flax's variables."""

    source: str
    target: str
    # The source's axes in the target's order. A 1x1 convolution counts as a matrix.
    axes: tuple[int, ...] = (0,)


def weighted_layer(source: str, target: str, axes: tuple[int, ...]) -> Iterator[Port]:
    yield Port(f"{source}.weight", f"params/{target}/kernel", axes)
    yield Port(f"{source}.bias", f"params/{target}/bias")


def norm_layer(source: str, target: str) -> Iterator[Port]:
    yield Port(f"{source}.weight", f"params/{target}/scale")
    yield Port(f"{source}.bias", f"params/{target}/bias")


def batch_norm_layer(source: str, target: str) -> Iterator[Port]:
    yield from norm_layer(source, f"{target}/norm")
    yield Port(f"{source}.running_mean", f"batch_stats/{target}/norm/mean")
    yield Port(f"{source}.running_var", f"batch_stats/{target}/norm/var")


def conv_block(convolution: str, batch_norm: str | None, target: str) -> Iterator[Port]:
    yield from weighted_layer(convolution, target, CONVOLUTION)
    if batch_norm:
        yield from batch_norm_layer(batch_norm, target)
