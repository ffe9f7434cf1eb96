"""Moves PyTorch state dicts into Flax variables, by a table of names."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from chs_jax.model.ports import Port
from chs_jax.model.variables import Variables
from tfds_builders.common.errors import InputError

StateDict = Mapping[str, np.ndarray]


def port(state_dict: StateDict, table: list[Port], shapes: Variables, origin: str) -> Variables:
    """Applies `table`. A missing, left-over or misshapen tensor is an error."""
    present = {name for name in state_dict if not name.endswith("num_batches_tracked")}
    wanted = {row.source for row in table}
    faults = [f"{name} is missing" for name in sorted(wanted - present)]
    faults += [f"{name} is left over" for name in sorted(present - wanted)]
    flat_shapes = traverse_util.flatten_dict(shapes, sep="/")
    ported = {}
    for source, target, axes in (row for row in table if row.source in present):
        tensor, shape = state_dict[source], flat_shapes[target].shape
        expected = tuple(shape[axis] for axis in np.argsort(axes))
        if tensor.shape not in (expected, (*expected, 1, 1)):
            faults.append(f"{source} has shape {tensor.shape}, not {expected}")
        else:
            ported[target] = np.ascontiguousarray(tensor.reshape(expected).transpose(axes), np.float32)
    if faults:
        more = f"; and {len(faults) - 4} more" if len(faults) > 4 else ""
        raise InputError(f"{origin} does not fit the network: {'; '.join(faults[:4])}{more}.")
    return traverse_util.unflatten_dict(ported, sep="/")


def read_state_dict(path: Path) -> StateDict:
    """Reads a .safetensors file, or one from `torch.save` without running code from it."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such weights file.")
    if path.suffix.lower() == ".safetensors":
        try:
            tensors = safetensors.numpy.load_file(path)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}). Download it again.") from error
    else:
        tensors = _read_torch_file(path)
    # DataParallel adds this prefix.
    return {name.removeprefix("module."): tensor for name, tensor in tensors.items()}


def _read_torch_file(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError as error:
        raise InputError(f"Reading {path} needs PyTorch: run `pip install torch`.") from error
    try:
        saved: Any = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than weights and is unsafe to load. "
            "It should come from torch.save(model.state_dict(), ...)."
        ) from error
    saved = saved.get("model_state_dict", saved) if isinstance(saved, Mapping) else None
    if not saved or not all(isinstance(tensor, torch.Tensor) for tensor in saved.values()):
        raise InputError(f"{path} holds no state dict, either by itself or under 'model_state_dict'.")
    return {name: tensor.detach().float().numpy() for name, tensor in saved.items()}
