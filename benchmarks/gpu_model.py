"""Compiles the training step and the counting pass for H100s, and models their time: python -m benchmarks.gpu_model

It needs the `gpu` extra, but no GPU. The times are a model, never a measurement: see roofline.py.
"""

import argparse
import importlib.util
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import topologies
from jax.sharding import Mesh

from benchmarks.roofline import Kernel, kernels
from chs_jax.config.loading import load_config
from chs_jax.data.batch import Batch
from chs_jax.learning.schedule import fit_batch
from chs_jax.learning.step import NO_CONSTANTS
from chs_jax.model.variables import variable_shapes
from chs_jax.predict.forward import forward_pass
from chs_jax.training.parallel import Packed, mesh_of, parallel_step
from chs_jax.training.plan import step_settings

_TRAINING_IMAGES = 270
_PICTURE_HW = (768, 1024)
# What XLA would otherwise ask of the device: an H100 SXM with 80 GB, under CUDA 13.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 29 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84929347584  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""


def compile_programs(mesh: Mesh) -> dict[str, Any]:
    """The very functions that the trainer and the counter call, for Part A in bfloat16."""
    config = load_config("sha", {"precision": "bfloat16"})
    settings = step_settings(config, _TRAINING_IMAGES)
    variables = variable_shapes(settings.network)
    state = jax.eval_shape(lambda variables: Packed.of(settings.initial_state(variables)), variables)
    crops, side = fit_batch(config.batch_size, mesh.size)[0], config.data.crop
    batch = Batch(_array((crops, side, side, 3), jnp.uint8), _array((crops, *[side // config.model.stride] * 2)))
    tiles = _array((mesh.size, *_PICTURE_HW, 3), jnp.uint8), _array((mesh.size, 2), jnp.int32)
    step, count = parallel_step(settings, mesh), forward_pass(settings.network, mesh)
    return {
        f"Train step, {crops} crops of {side}": step.lower(state, batch, NO_CONSTANTS).compile(),
        "Count {}x{} on each".format(*_PICTURE_HW): count.lower(variables, *tiles).compile(),
    }


def _array(shape: tuple[int, ...], dtype: Any = jnp.float32) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype)


def row(title: str, devices: int, compiled: Any) -> str:
    memory, launched = compiled.memory_analysis(), kernels(compiled.as_text())
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes

    def milliseconds(some: list[Kernel]) -> str:
        return f"{1e3 * sum(kernel.seconds for kernel in some):.1f}"

    cells = [
        f"{(held + memory.temp_size_in_bytes) / 1e9:.1f}",
        f"{sum(kernel.flops for kernel in launched) / 1e12:.2f}",
        f"{sum(kernel.bytes_moved for kernel in launched) / 1e9:.1f}",
        str(len(launched)),
        milliseconds(launched),
        milliseconds([kernel for kernel in launched if not kernel.flops]),
    ]
    return f"| {title} | {devices} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, choices=range(1, 9), metavar="N", help="from 1 to 8 (default: both)")
    parser.add_argument("--hlo", type=Path, metavar="FILE", help="write the last step's compiled program")
    flags = parser.parse_args()
    if not importlib.util.find_spec("jax_plugins"):
        sys.exit("This needs XLA's CUDA compiler: pip install '.[gpu]'.")
    jax.config.update("jax_platforms", "cpu")
    print("A model of each H100, not a measurement. Memory leaves out cuDNN's workspace.\n")
    print("| Program | H100s | Memory, GB | TFLOP | GB moved | Kernels | Modelled ms | Of that, memory passes |")
    print("|---" * 8 + "|")
    for devices in [flags.devices] if flags.devices else [1, 8]:
        topology = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology=f"1x1x{devices}")
        programs = compile_programs(mesh_of(topology.devices))
        for title, compiled in programs.items():
            print(row(title, devices, compiled), flush=True)
        if flags.hlo:
            flags.hlo.write_text(next(iter(programs.values())).as_text())


if __name__ == "__main__":
    main()
