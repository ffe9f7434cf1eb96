"""Translates a traced JAX function into ONNX nodes. It knows only the primitives that our networks use."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal
from onnx import NodeProto, TensorProto, helper, numpy_helper

from tfds_builders.common.errors import InputError

OPSET = 18
# A constant, or the name of a tensor in the graph.
Value = np.ndarray | str


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        # By their contents, so that weights that several passes read are stored once.
        self.constants: dict[Any, TensorProto] = {}
        self._numbers = itertools.count()

    def add(self, operator: str, *inputs: Value | Sequence[int], output: str | None = None, **attributes: Any) -> str:
        """Appends a node, and returns the name of its output. A list of whole numbers becomes an int64 constant."""
        output = output or f"{operator}_{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), [output], **attributes))
        return output

    def trace(self, function: Callable[..., Any], value: Value, shape: tuple[int, ...]) -> list[Value]:
        """Appends `function` of the float32 tensor `value`, and returns its outputs."""
        traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, np.float32))
        return self._call(traced, [value])

    def either(self, condition: str, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> str:
        """Appends a choice. Only the chosen function's nodes run. Each returns a float32 tensor."""
        outer, branches = self.nodes, {}
        for name, build in [("then_branch", if_true), ("else_branch", if_false)]:
            self.nodes = []
            result = helper.make_tensor_value_info(self.add("Identity", build()), TensorProto.FLOAT, None)
            branches[name] = helper.make_graph(self.nodes, name, [], [result])
        self.nodes = outer
        return self.add("If", condition, output=None, **branches)

    def _name(self, value: Value | Sequence[int]) -> str:
        if isinstance(value, str):
            return value
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        contents = (array.dtype, array.shape, array.tobytes())
        if contents not in self.constants:
            self.constants[contents] = numpy_helper.from_array(array, f"constant_{next(self._numbers)}")
        return self.constants[contents].name

    def _call(self, closed: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(np.asarray, closed.consts), *inputs], strict=True))

        def read(variable: Any) -> Value:
            dtype = variable.aval.dtype
            return np.asarray(variable.val, dtype) if isinstance(variable, Literal) else values[variable]

        for equation in jaxpr.eqns:
            values |= zip(equation.outvars, self._equation(equation, list(map(read, equation.invars))), strict=True)
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: Any, inputs: list[Value]) -> list[Value]:
        primitive, params = equation.primitive, equation.params
        if primitive.name in ("jit", "closed_call", "custom_jvp_call"):
            return self._call(params.get("jaxpr") or params["call_jaxpr"], inputs)
        if not any(isinstance(value, str) for value in inputs):  # Such as what BatchNorm derives from its statistics.
            results = primitive.bind(*inputs, **params)
            return list(map(np.asarray, results if primitive.multiple_results else [results]))
        if primitive.name in _ELEMENTWISE:
            return [self.add(_ELEMENTWISE[primitive.name], *inputs)]
        if primitive.name not in _RULES:
            raise InputError(f"The network uses JAX's {primitive.name!r}, which the export cannot translate.")
        shapes = _Shapes([variable.aval.shape for variable in equation.invars], equation.outvars[0].aval.shape)
        return [_RULES[primitive.name](self, shapes, *inputs, **params)]


class _Shapes(NamedTuple):
    inputs: list[tuple[int, ...]]
    output: tuple[int, ...]


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise InputError(f"The network uses {what}, which the export cannot translate.")


def _transposed(graph: Graph, value: Value, axes: Sequence[int]) -> Value:
    if isinstance(value, np.ndarray):
        return value.transpose(axes)
    return value if list(axes) == sorted(axes) else graph.add("Transpose", value, perm=list(axes))


def _reshaped(graph: Graph, value: Value, shape: Sequence[int]) -> Value:
    return value.reshape(shape) if isinstance(value, np.ndarray) else graph.add("Reshape", value, shape)


def _convolution(graph: Graph, shapes: _Shapes, maps: Value, kernel: Value, **params: Any) -> Value:
    _require(set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1, "a transposed convolution")
    maps_axes, kernel_axes, output_axes = params["dimension_numbers"]
    result = graph.add(
        "Conv",
        _transposed(graph, maps, maps_axes),
        _transposed(graph, kernel, kernel_axes),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
        pads=np.ravel(params["padding"], "F").tolist(),
    )
    return _transposed(graph, result, np.argsort(output_axes).tolist())


def _product(graph: Graph, shapes: _Shapes, left: Value, right: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    """As (batch, rows, inner) times (batch, inner, columns)."""
    factors = []
    for side, (value, shape) in enumerate(zip((left, right), shapes.inputs, strict=True)):
        inner, batch = (list(axes[side]) for axes in dimension_numbers)
        free = [axis for axis in range(len(shape)) if axis not in inner + batch]
        groups = [*[batch] * bool(batch), *((inner, free) if side else (free, inner))]
        ordered = _transposed(graph, value, list(itertools.chain(*groups)))
        factors.append(_reshaped(graph, ordered, [math.prod(shape[axis] for axis in group) for group in groups]))
    return _reshaped(graph, graph.add("MatMul", *factors), shapes.output)


def _pooled(graph: Graph, operator: str, maps: Value, params: dict[str, Any], **attributes: Any) -> Value:
    window, strides, padding = (params[key] for key in ("window_dimensions", "window_strides", "padding"))
    is_plain = {*params["base_dilation"], *params["window_dilation"], *window[::3], *strides[::3]} == {1}
    _require(len(window) == 4 and is_plain, "pooling other than over rows and columns")
    attributes |= {"kernel_shape": window[1:3], "strides": strides[1:3], "pads": np.ravel(padding[1:3], "F").tolist()}
    return _transposed(graph, graph.add(operator, _transposed(graph, maps, (0, 3, 1, 2)), **attributes), (0, 2, 3, 1))


def _window_sum(graph: Graph, shapes: _Shapes, maps: Value, **params: Any) -> Value:
    cells = np.array(math.prod(params["window_dimensions"]), np.float32)
    return graph.add("Mul", _pooled(graph, "AveragePool", maps, params, count_include_pad=1), cells)


def _broadcast(graph: Graph, shapes: _Shapes, value: Value, *, broadcast_dimensions: Any, **_: Any) -> Value:
    sizes = dict(zip(broadcast_dimensions, shapes.inputs[0], strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(len(shapes.output)))
    value = _reshaped(graph, value, shape)
    return value if shape == shapes.output else graph.add("Expand", value, shapes.output)


def _slice(graph: Graph, shapes: _Shapes, value: Value, **params: Any) -> Value:
    axes = range(len(shapes.output))
    steps = params["strides"] or [1] * len(axes)
    return graph.add("Slice", value, params["start_indices"], params["limit_indices"], axes, steps)


def _reverse(graph: Graph, shapes: _Shapes, value: Value, *, dimensions: Any) -> Value:
    each = len(dimensions)
    return graph.add("Slice", value, [-1] * each, [-(2**62)] * each, dimensions, [-1] * each)


def _pad(graph: Graph, shapes: _Shapes, value: Value, filler: Value, *, padding_config: Any) -> Value:
    before, after, between = zip(*padding_config, strict=True)
    _require(not any(between), "interior padding")
    return graph.add("Pad", value, before + after, filler)


def _reshape(graph: Graph, shapes: _Shapes, value: Value, *, dimensions: Any = None, **_: Any) -> Value:
    _require(dimensions is None, "a reshape that transposes")
    return _reshaped(graph, value, shapes.output)


def _reduction(operator: str) -> Callable[..., Value]:
    return lambda graph, _, value, *, axes, **__: graph.add(operator, value, axes, keepdims=0, noop_with_empty_axes=1)


_ELEMENTWISE = {
    **{name: name.capitalize() for name in ("abs", "add", "div", "erf", "exp", "log", "max", "min", "mul", "neg")},
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tanh": "Tanh",
    "logistic": "Sigmoid",
    "stop_gradient": "Identity",
    "copy": "Identity",
}
_RULES: dict[str, Callable[..., Value]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, _, *values, dimension: graph.add("Concat", *values, axis=dimension),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda graph, _, value, *, new_dtype, **__: graph.add(
        "Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(new_dtype))
    ),
    "dot_general": _product,
    "erfc": lambda graph, _, value, **__: graph.add("Sub", np.array(1, np.float32), graph.add("Erf", value)),
    "integer_pow": lambda graph, _, value, *, y: graph.add("Pow", value, np.array(y, np.float32)),
    "pad": _pad,
    "reduce_max": _reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_window_max": lambda graph, _, maps, **params: _pooled(graph, "MaxPool", maps, params),
    "reduce_window_sum": _window_sum,
    "reshape": _reshape,
    "rev": _reverse,
    "rsqrt": lambda graph, _, value, **__: graph.add("Reciprocal", graph.add("Sqrt", value)),
    "slice": _slice,
    "square": lambda graph, _, value: graph.add("Mul", value, value),
    "squeeze": lambda graph, shapes, value, **_: _reshaped(graph, value, shapes.output),
    "transpose": lambda graph, _, value, *, permutation: _transposed(graph, value, permutation),
}
