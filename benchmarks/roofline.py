"""A roofline model of an H100, applied to a program that XLA has compiled for one.

A kernel takes the longest of its arithmetic, its memory traffic and a launch. Its traffic is the size of its operands
and results. The model knows nothing of the L2 cache, the passes of a sort, the links between GPUs, or how near real
kernels come to the peak rates.
"""

import dataclasses
import math
import re
from collections.abc import Iterator

# 80% of the peak rate for dense bfloat16, and 90% of the memory's bandwidth.
FLOPS_PER_SECOND = 790e12
BYTES_PER_SECOND = 3e12
LAUNCH_SECONDS = 2e-6

_NOT_KERNELS = ("bitcast", "constant", "get-tuple-element", "parameter", "tuple")
_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^ *(?:ROOT )?%([\w.-]+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(?:, (.*))?$", re.MULTILINE)
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


@dataclasses.dataclass(frozen=True)
class Kernel:
    name: str
    flops: int
    bytes_moved: int

    @property
    def seconds(self) -> float:
        return max(self.flops / FLOPS_PER_SECOND, self.bytes_moved / BYTES_PER_SECOND, LAUNCH_SECONDS)


@dataclasses.dataclass(frozen=True)
class _Instruction:
    operation: str
    result_type: str
    operand_types: list[str]
    attributes: str

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""


def kernels(hlo: str) -> list[Kernel]:
    """Every launch in one run of the program, from the text of its optimised HLO."""
    computations = {
        "ENTRY" if is_entry else name: list(_instructions(body)) for is_entry, name, body in _COMPUTATION.findall(hlo)
    }

    def flops(instruction: _Instruction) -> int:
        if instruction.operation == "fusion":
            return sum(map(flops, computations[instruction.attribute(r"calls=%([\w.-]+)")]))
        return 2 * math.prod(_shape(instruction.result_type)) * _products_per_result(instruction)

    def launches(computation: str) -> Iterator[Kernel]:
        for instruction in computations[computation]:
            if instruction.operation == "while":
                body = list(launches(instruction.attribute(r"body=%([\w.-]+)")))
                yield from body * int(instruction.attribute(r'"known_trip_count":\{"n":"(\d+)"'))
            elif instruction.operation not in _NOT_KERNELS:
                name = instruction.attribute(r'op_name="([^"]*)"') or instruction.operation
                traffic = sum(map(_bytes, [instruction.result_type, *instruction.operand_types]))
                yield Kernel(name, flops(instruction), traffic)

    return list(launches("ENTRY"))


def _instructions(body: str) -> Iterator[_Instruction]:
    types = {}
    for name, result_type, operation, operands, attributes in _INSTRUCTION.findall(body):
        types[name] = result_type
        operand_types = [types[operand] for operand in re.findall(r"%([\w.-]+)", operands)]
        yield _Instruction(operation, result_type, operand_types, attributes)


def _products_per_result(instruction: _Instruction) -> int:
    if instruction.operation == "convolution":
        window, axes = _shape(instruction.operand_types[1]), instruction.attribute(r"dim_labels=\w+_(\w+)->")
        return math.prod(window) // window[axes.index("o")]
    # A dot names these axes in its attributes, and a call of cuBLAS in its JSON.
    contracted = re.findall(r"\d+", instruction.attribute(r'lhs_contracting_dim\w+"?[=:][{\[]([\d,"]*)'))
    return math.prod(_shape(instruction.operand_types[0])[int(axis)] for axis in contracted) if contracted else 0


def _shape(array_type: str) -> list[int]:
    """Of the first array, if the type is a tuple."""
    found = _ARRAY.search(array_type)
    return [int(size) for size in found[3].split(",") if size] if found else []


def _bytes(value_type: str) -> int:
    return sum(int(found[2] or 8) // 8 * math.prod(_shape(found[0])) for found in _ARRAY.finditer(value_type))
