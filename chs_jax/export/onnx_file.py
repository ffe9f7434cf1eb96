"""All that `Counter` does to a picture of one size, as an ONNX graph."""

import functools
import importlib.metadata
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from onnx import ModelProto, TensorProto, helper

from chs_jax.export.translator import OPSET, Graph, Value
from chs_jax.model.network import NEUTRAL_COLOUR, normalise
from chs_jax.predict import tiles
from chs_jax.weights.folder import Model
from chs_jax.weights.zoom import Size, crowding
from tfds_builders.common.errors import InputError
from tfds_builders.images import MAX_PIXELS

# The graph runs all of a picture's tiles at once, so its memory grows with the picture.
MAX_WORKING_PIXELS = 6_000_000


def as_onnx(model: Model, size_wh: tuple[int, int], name: str) -> ModelProto:
    """Its input `image` is uint8 RGB of exactly this size. Its outputs are `count` and `density`."""
    (width, height), sizes_wh = size_wh, model.zoom.sizes(model.resize_rule.size_for(size_wh))
    if width * height > MAX_PIXELS or math.prod(sizes_wh[-1]) > MAX_WORKING_PIXELS:
        raise InputError(
            f"{width}x{height} is too large for one graph, which counts at most {MAX_WORKING_PIXELS // 10**6} "
            "megapixels. Export a smaller size, and shrink or cut your pictures to it."
        )
    if model.mask:
        model.mask.check_fits(size_wh)
    graph = Graph()
    pixels = graph.add("Cast", "image", to=TensorProto.FLOAT)

    def density_from(working_wh: Size, *larger: Size) -> Value:
        """Chooses among these sizes as `Zoom.choose` does."""
        shape = (*working_wh[::-1], 3)
        working = pixels if working_wh == size_wh else _resized(graph, pixels, height, shape[:2])
        (cells,) = graph.trace(functools.partial(_cells, model), working, shape)
        if not larger:
            return cells
        (measured,) = graph.trace(lambda cells: crowding(cells, working_wh), cells, _grid_hw(model, working_wh))
        is_crowded = graph.add("Greater", measured, np.array(model.zoom.max_crowding, np.float32))
        return graph.either(is_crowded, lambda: density_from(*larger), lambda: cells)

    graph.add("Identity", density_from(*sizes_wh), output="density")
    graph.add("ReduceSum", "density", keepdims=0, output="count")

    grid_hw = _grid_hw(model, *sizes_wh) if len(sizes_wh) == 1 else ("rows", "columns")
    tensor = helper.make_tensor_value_info
    inputs = [tensor("image", TensorProto.UINT8, (height, width, 3))]
    outputs = [tensor("count", TensorProto.FLOAT, ()), tensor("density", TensorProto.FLOAT, grid_hw)]
    exported = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "chs", inputs, outputs, list(graph.constants.values())),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="chs-jax",
        producer_version=importlib.metadata.version("chs-jax"),
    )
    helper.set_model_props(exported, {"model": name, "terms": model.terms})
    return exported


def _grid_hw(model: Model, working_wh: Size) -> tuple[int, ...]:
    return tuple(math.ceil(size / model.network.stride) for size in working_wh[::-1])


def _resized(graph: Graph, pixels: str, height: int, size_hw: tuple[int, ...]) -> str:
    """As Pillow's bicubic filter does it: across and then down, rounding after each. `height` is that of `pixels`."""
    planes = graph.add("Unsqueeze", graph.add("Transpose", pixels, perm=(2, 0, 1)), [0])
    like_pillow: dict[str, Any] = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}
    for rows in (height, size_hw[0]):
        planes = graph.add("Resize", planes, "", "", [1, 3, rows, size_hw[1]], **like_pillow)
        planes = graph.add("Clip", graph.add("Round", planes), np.array(0, np.float32), np.array(255, np.float32))
    return graph.add("Transpose", graph.add("Squeeze", planes, [0]), perm=(1, 2, 0))


def _cells(model: Model, pixels: Float[Array, "height width 3"]) -> Float[Array, "rows columns"]:
    network, mask = model.network, model.mask
    if mask:
        inside = mask.inside(pixels.shape)[..., None].astype(np.float32)
        pixels = pixels * inside + (1 - inside) * np.array(NEUTRAL_COLOUR, np.float32)
    tiling = tiles.Tiling.of(network, pixels.shape[:2])
    pixels = jnp.pad(pixels, [*tiling.margins, (0, 0)], mode="symmetric")
    batch = jnp.concatenate([pixels[None, rows.pixels, columns.pixels] for rows, columns in tiling.tiles])
    maps: Any = network.apply(model.whole_variables(), normalise(batch))
    people: Any = sum(maps.values()) / (len(maps) * model.density_scale)
    joined: Any = sum(
        jax.lax.pad(people[index] * (rows.weights[:, None] * columns.weights), 0.0, _around(tiling, rows, columns))
        for index, (rows, columns) in enumerate(tiling.tiles)
    )
    down, across = (overlaps.toarray() for overlaps in tiling.without_margins())
    cells = down @ joined @ across.T if np.any(tiling.margins) else joined
    return cells * mask.touched(cells.shape).astype(np.float32) if mask else cells


def _around(tiling: tiles.Tiling, *spans: tiles.Span) -> list[tuple[int, int, int]]:
    return [(span.cells.start, size - span.cells.stop, 0) for span, size in zip(spans, tiling.grid_hw, strict=True)]
