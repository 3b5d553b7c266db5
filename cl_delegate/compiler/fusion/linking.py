"""Code generation for elementwise nodes that are fused before a kernel's `Write`."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.fusion.groups import Link, is_expression, is_number
from cl_delegate.dtypes import computed_type
from cl_delegate.graph import Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.definition import KernelCall, row_major_steps
from cl_delegate.ops.movement import reshaping


def linked_code(
    call: KernelCall, links: Sequence[Link], is_clamped: Callable[[Value], bool]
) -> dict[str, str]:
    """Return, for each link's name, OpenCL C that leaves its result in `out_value`.

    Links that share a name run in order. The operands that the code reads are added to `call`. A
    value for which `is_clamped` is true is clamped to its `limits`.
    """
    names = (f"link{number}" for number in itertools.count())
    tensors: dict[Value, str] = {}
    lines: dict[str, list[str]] = collections.defaultdict(list)
    for link in links:
        lines[link.name] += _Linker(call, link, names, tensors, is_clamped).code()
    return {name: "\n".join(own) for name, own in lines.items()}


class _Linker:
    def __init__(
        self,
        call: KernelCall,
        link: Link,
        names: Iterator[str],
        tensors: dict[Value, str],
        is_clamped: Callable[[Value], bool],
    ) -> None:
        self._call, self._link, self._shape = call, link, link.result.shape or (1,)
        self._names, self._tensors, self._is_clamped = names, tensors, is_clamped
        self._variables = dict(link.given)
        self._lines: list[str] = []

    def code(self) -> list[str]:
        for value, variable in self._link.given.items():
            if variable == "out_value" and self._is_clamped(value):
                self._declare(value, _clamped(variable, value))
        for node in self._link.nodes:
            code, result = self._expression(node), node.output
            self._declare(result, _clamped(code, result) if self._is_clamped(result) else code)
        variable = self._variable(self._link.result)
        return [*self._lines, f"out_value = {variable};"]

    def _declare(self, value: Value, expression: str) -> None:
        self._variables[value] = name = next(self._names)
        self._lines.append(f"const {_vector_type(value)} {name} = {expression};")

    def _expression(self, node: Node) -> str:
        if node.op in reshaping.NAMES:  # It reshapes a per-row statistic, which needs no code.
            return self._variable(node.input(0))
        if not is_expression(node):
            source = self._tensor(node.input(0))
            slices = f"{source}.Slices()"
            read = f"{source}.ReadRow(out_row, min(out_slice, {slices} - 1))"
            return f"out_slice < {slices} ? {read} : {source}::zero_value"
        make_expression = REGISTRY[node.op].expression
        assert make_expression is not None
        expression = make_expression(node)
        if expression.include and expression.include not in self._call.includes:
            self._call.includes.append(expression.include)
        operands = [
            self._tensor(operand) if position in expression.tables else self._variable(operand)
            for position, operand in enumerate(node.operands)
        ]
        numbers = {name: self._float(number) for name, number in expression.floats.items()}
        return expression.template.format(*operands, T=_vector_type(node.output), **numbers)

    def _variable(self, operand: Value) -> str:
        if operand not in self._variables:
            self._declare(operand, self._read(operand))
        return self._variables[operand]

    def _read(self, operand: Value) -> str:
        if operand.data is not None and (is_number(operand) or _is_one_float(operand.data)):
            argument = self._float if operand.dtype.kind == "f" else self._int
            return f"({_vector_type(operand)})({argument(operand.data.item(0))})"
        tensor, row = self._tensor(operand), self._row(operand)
        if operand.channels == self._shape[-1]:
            return f"{tensor}.ReadRow({row}, out_slice)"
        return f"({_vector_type(operand)})({tensor}.ReadRow({row}, 0).x)"

    def _row(self, operand: Value) -> str:
        """Return an expression for the operand's row that broadcasts to `out_row`."""
        leading = self._shape[:-1]
        own = ((1,) * len(self._shape) + operand.shape)[-len(self._shape) : -1]
        if own == leading:
            return "out_row"
        steps, own_steps = row_major_steps(leading), row_major_steps(own)
        terms = []
        for kept, run in itertools.groupby(range(len(own)), key=lambda axis: own[axis] > 1):
            if kept:
                axes = list(run)
                size = self._int(math.prod(own[axis] for axis in axes))
                index = f"MOD(DIV(out_row, {self._int(steps[axes[-1]])}), {size})"
                terms.append(f"{index} * {self._int(own_steps[axes[-1]])}")
        return " + ".join(terms) or "0"

    def _tensor(self, value: Value) -> str:
        if value not in self._tensors:
            self._call.reads[name := next(self._names)] = value
            self._tensors[value] = f"args.{name}"
        return self._tensors[value]

    def _int(self, number: int) -> str:
        self._call.ints[name := next(self._names)] = number
        return f"args.{name}"

    def _float(self, number: float) -> str:
        self._call.floats[name := next(self._names)] = number
        return f"args.{name}"


def _is_one_float(data: NDArray[Any]) -> bool:
    """Return whether a table, such as a mask that hides nothing, only repeats one float32."""
    if data.dtype != np.float32 or data.size <= data.shape[-1]:  # Layers can share a row's code.
        return False
    bits = data.view(np.uint32)
    return bool(bits.item(0) == bits.item(-1) and (bits == bits.item(0)).all())


def _clamped(code: str, value: Value) -> str:
    for function, limit in zip(("at_least", "at_most"), value.limits or (), strict=True):
        if math.isfinite(limit):
            code = f"{function}({code}, {limit:.9e}f)"
    return code


def _vector_type(value: Value) -> str:
    return f"{computed_type(value.dtype)}4"
