"""Takes a graph through the compiler, and loads the plan that results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from cl_delegate.cl import Environment
from cl_delegate.cl.bound_kernel import GroupTooLargeError
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.pipeline import CompiledGraph, compile_graph
from cl_delegate.driver.startup import claim_driver
from cl_delegate.graph import Graph, Shape
from cl_delegate.options import Options
from cl_delegate.plan.format import ExecutionPlan
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.inference_context import InferenceContext, load_plan


class Prepared(NamedTuple):
    """Holds the result of each step. Only `context` is needed to run; the others hold weights."""

    compiled: CompiledGraph
    plan: ExecutionPlan
    context: InferenceContext


@freeing_on_failure
def prepare(
    source: Graph,
    shapes: Sequence[Shape],
    environment: Environment,
    options: Options,
    constants: ConstantPool,
    **choices: Any,
) -> Prepared:
    """Compile and load a graph, again with smaller work groups if a built kernel needs them.

    `choices` are passed on to `compile_graph`.
    """
    claim_driver()
    group_limit = 1024
    while True:
        compiled = compile_graph(
            source, shapes, environment, options, group_limit=group_limit, **choices
        )
        resident = constants.resident_blocks()
        plan = emit_plan(compiled, environment.device, [block.layout for block in resident])
        try:
            context = load_plan(environment, plan, constants, options.on_progress)
            return Prepared(compiled, plan, context)
        except GroupTooLargeError:
            group_limit = min(group_limit, max(launch.group_size for launch in plan.launches)) // 2
            if not group_limit:
                raise
