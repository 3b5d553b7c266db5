"""The registration of users' custom operators."""

import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from cl_delegate.dtypes import element_type
from cl_delegate.errors import InputError, ModelError
from cl_delegate.graph import Node, Shape
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.definition import (
    ANY_TYPE,
    CUSTOM_PREFIX,
    KernelCall,
    Operator,
    Target,
    only_variant,
    require,
    tiles_of_slices,
)


def register_operator(
    name: str,
    *,
    source: str,
    inputs: int = 1,
    shape_rule: Callable[[list[Shape], bytes], Sequence[int]] | None = None,
    scalars: Callable[[list[Shape], bytes], Mapping[str, int | float]] | None = None,
    dtype: DTypeLike = "float32",
) -> None:
    """Register the custom operator `name` for all models that are loaded from now on.

    `source` is OpenCL C that writes slice `s` of the pixel (`x`, `y`, `b`) of `args.dst`, from
    `args.src0`, `args.src1` and so on. `shape_rule` and `scalars` get the input shapes and the
    node's option bytes. They return the output's shape (by default the first input's) and the
    values of `args.<name>`.
    """
    is_builtin = name in REGISTRY and not REGISTRY[name].custom
    if not name or is_builtin or CUSTOM_PREFIX + name in REGISTRY:
        raise InputError(f"the operator name {name!r} is empty or taken")
    if inputs < 1:
        raise InputError(f"an operator needs at least one input, not {inputs}")
    if "args.dst.Write" not in source:
        raise InputError("the source must store its result with args.dst.Write or WriteRow")

    def infer(node: Node) -> list[Shape]:
        shapes = [value.shape for value in node.operands]
        try:
            shape = shape_rule(shapes, node.options) if shape_rule else shapes[0]
            result = tuple(map(operator.index, shape))
        except Exception as error:
            raise ModelError(f"its shape rule failed on {shapes}: {error!r}") from error
        require(min(result, default=0) >= 0, f"its shape rule gave {result}")
        return [result]

    def build(node: Node, target: Target) -> KernelCall:
        numbers = scalars([v.shape for v in node.operands], node.options) if scalars else {}
        ints = {k: int(n) for k, n in numbers.items() if isinstance(n, int | np.integer)}
        return KernelCall(
            file="elementwise/custom.cl",
            statements=source,
            tiles=tiles_of_slices(node.output, target),
            reads={f"src{i}": value for i, value in enumerate(node.operands)},
            writes={"dst": node.output},
            ints=ints,
            floats={key: float(n) for key, n in numbers.items() if key not in ints},
        )

    REGISTRY[CUSTOM_PREFIX + name] = Operator(
        name=CUSTOM_PREFIX + name,
        infer=infer,
        inputs=inputs,
        types=[element_type(dtype, ANY_TYPE, "a custom operator").name],
        converts=True,
        variants=only_variant("custom", build),
        custom=True,
    )


def redefines_an_operator() -> bool:
    """Return whether a user's operator has the name of one of the package's."""
    return any(CUSTOM_PREFIX + name in REGISTRY for name in list(REGISTRY))
