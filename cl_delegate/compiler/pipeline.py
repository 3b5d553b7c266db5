"""The list of the compiler's passes, and `compile_graph`, which runs them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from cl_delegate.cl import Environment
from cl_delegate.cl.internals import driver_quirks
from cl_delegate.codegen.capabilities import Capabilities, capabilities_for
from cl_delegate.codegen.chain_probe import chaining_works
from cl_delegate.compiler.compilation import Compilation, Observer, Pass, Settings, run_passes
from cl_delegate.compiler.decoder.rewriting import fuse_decoder
from cl_delegate.compiler.elimination import remove_dead_nodes, remove_no_ops
from cl_delegate.compiler.fusion import attention, excitation
from cl_delegate.compiler.fusion.convolution_pairs import fuse_convolution_pairs
from cl_delegate.compiler.fusion.elementwise import group_nodes
from cl_delegate.compiler.fusion.groups import Group
from cl_delegate.compiler.fusion.norms import find_norms
from cl_delegate.compiler.fusion.rules import NodeReplacements, Rule, apply_fusion, apply_rewrite
from cl_delegate.compiler.passes import (
    device_checks,
    half_operands,
    in_place,
    layer_reshapes,
    padded_sums,
    padding,
    precision,
    sibling_layers,
    strided_views,
    tiny_weights,
    transposes,
    winograd,
)
from cl_delegate.compiler.passes.boundary import isolate_boundary
from cl_delegate.compiler.passes.decomposition import decompose
from cl_delegate.compiler.passes.specialization import specialize
from cl_delegate.compiler.passes.stored_weights import keep_stored_weights
from cl_delegate.compiler.passes.value_ranges import estimate_ranges
from cl_delegate.compiler.schedule import scheduling
from cl_delegate.compiler.schedule.lowering import Step, lower
from cl_delegate.compiler.schedule.memory_plan import MemoryPlan, plan_memory
from cl_delegate.compiler.select.selection import Chooser, Tactics, targets_for
from cl_delegate.compiler.select.tuning_results import TuningResults
from cl_delegate.compiler.storage import StorageMap
from cl_delegate.errors import DeviceError, InputError
from cl_delegate.folders import calibration_file
from cl_delegate.graph import Graph, Shape
from cl_delegate.ops.cost.calibration import Calibration
from cl_delegate.options import Options, TensorStorageType, parse_storage
from cl_delegate.plan.summary import Plan, PlannedOperation


@dataclasses.dataclass(kw_only=True)
class CompiledGraph:
    """The result of all passes. Nothing is allocated or built yet."""

    graph: Graph
    storage: StorageMap
    memory: MemoryPlan
    launches: list[scheduling.LaunchPlan]
    bake_sizes: bool

    @property
    def steps(self) -> list[Step]:
        return [step for launch in self.launches for step in launch.steps]

    def plan(self) -> Plan:
        operations = [
            self._planned(step, number)
            for number, launch in enumerate(self.launches)
            for step in launch.steps
        ]
        return Plan(
            operations=tuple(operations),
            launches=len(self.launches),
            arena_bytes=sum(block.size for block in self.memory.arena),
        )

    def _planned(self, step: Step, launch: int) -> PlannedOperation:
        result, nodes = step.group.result, step.group.nodes
        descriptor = self.storage.descriptor(result)
        return PlannedOperation(
            operators=tuple(node.op for node in nodes),
            nodes=tuple(sorted({node.index for node in nodes if node.index >= 0})),
            variant=step.variant,
            launch=launch,
            name=result.name,
            shape=result.shape,
            dtype=descriptor.dtype.name,
            storage=descriptor.storage,
            dense=descriptor.is_dense,
        )


def compile_graph(
    source: Graph,
    input_shapes: Sequence[Shape],
    environment: Environment,
    options: Options,
    *,
    tactics: Tactics | None = None,
    group_limit: int = 1024,
    chooser: Chooser | None = None,
    capabilities: Capabilities | None = None,
) -> CompiledGraph:
    """Compile a graph. The keywords override the tuning results, the estimates and the probes."""
    overrides = tactics, group_limit, chooser, capabilities
    return run_pipeline(Compilation(source, input_shapes, environment, options, *overrides))


def run_pipeline(state: Compilation, observer: Observer | None = None) -> CompiledGraph:
    """Run all passes on a new compilation. With an observer, they also report their declines."""
    run_passes(PASSES, state, observer)
    bake_sizes = state.options.bake_sizes
    return CompiledGraph(
        graph=state.graph,
        storage=state.storage,
        memory=state.memory,
        launches=state.launches,
        bake_sizes=state.environment.device.is_gpu if bake_sizes is None else bake_sizes,
    )


def rewrite(
    name: str,
    rule: Rule[NodeReplacements],
    enabled: Callable[[Compilation], bool] = lambda state: True,
) -> Pass:
    """Make a pass that applies a rule to the graph's nodes."""
    return Pass(name, lambda state: apply_rewrite(rule, state.graph, state.declines), enabled)


def fusion(
    name: str, rule: Rule[Group], enabled: Callable[[Compilation], bool] = lambda state: True
) -> Pass:
    """Make a pass that applies a rule to the groups, unless fusion is turned off."""

    def run(state: Compilation) -> None:
        index = state.group_index()
        state.groups = apply_fusion(rule, index, state.selector.can_run, state.declines)

    return Pass(name, run, lambda state: state.options.fusion and enabled(state))


def _in_half(state: Compilation) -> bool:
    return state.settings.half


def _has_state(state: Compilation) -> bool:
    return any(value.state for value in state.graph.inputs)


def _may_keep_stored_weights(state: Compilation) -> bool:
    """Not every variant reads weights as they are stored, so only state outweighs a forced one."""
    return state.options.conv_variant is None or _has_state(state)


def _keep_stored_weights(state: Compilation) -> None:
    half, named = state.options.precision != "f32", state.options.float32_nodes
    state.graph = keep_stored_weights(state.graph, half, named)


def _specialize(state: Compilation) -> None:
    state.graph = specialize(state.graph, state.input_shapes, state.declines)


def _configure(state: Compilation) -> None:
    environment, options = state.environment, state.options
    tuned = TuningResults.stored_for(environment) if options.use_tuning else TuningResults()
    tactics = state.tactics or tuned.tactics_for(state.graph, options) or Tactics()
    stored_as = options.storage or tactics.storage
    forced_storage = None if stored_as is None else parse_storage(stored_as)
    chained = _should_chain(environment, options, tactics)
    targets = targets_for(
        environment.device, options, tactics, chained, state.group_limit, state.capabilities
    )
    path = calibration_file(TuningResults.path_for(environment))
    if options.use_tuning and (calibration := Calibration.usable(path)):
        targets = [dataclasses.replace(t, costs=t.costs.calibrated(calibration)) for t in targets]
    state.settings = Settings(
        tactics=tactics,
        chooser=state.chooser or tuned.choose,
        forced_storage=forced_storage,
        chained=chained,
        targets=targets,
    )
    device_checks.require_health(state.graph, environment.device, options)


def _should_chain(environment: Environment, options: Options, tactics: Tactics) -> bool:
    """Chain by default only where the memory model promises the ordering that chains need."""
    in_buffers = (options.storage or tactics.storage) in (None, "BUFFER", TensorStorageType.BUFFER)
    possible = in_buffers and options.bake_sizes is not False
    if options.chaining is False:
        return False
    capabilities = capabilities_for(environment.device, options)
    ptx = capabilities.inline_ptx
    if options.chaining is None:
        is_wanted = tactics.chaining and possible and capabilities.memory_ordering
        return is_wanted and chaining_works(environment, ptx)
    if not possible:
        raise InputError("chaining=True needs buffer storage and baked sizes")
    if not driver_quirks(environment.device).has_int64:
        raise DeviceError(f"chains need 64-bit integers, which {environment.device.name} lacks")
    if not chaining_works(environment, ptx):
        raise DeviceError(f"chaining=True, and {environment.device.name} fails its self-test")
    return True


def _estimate_ranges(state: Compilation) -> None:
    state.ranges = estimate_ranges(state.graph, {})


def _check_capabilities(state: Compilation) -> None:
    device_checks.require_capabilities(state.graph, state.environment.device, state.options)


def _isolate_boundary(state: Compilation) -> None:
    isolate_boundary(state.graph, convert=state.settings.forced_storage is not None)


def _keep_in_float(state: Compilation) -> None:
    named = state.options.float32_nodes
    state.unrounded = precision.keep_in_float(state.graph, named, state.ranges)


def _may_make_views(state: Compilation) -> bool:
    return state.options.fusion and state.settings.forced_storage is None


def _merge_sibling_layers(state: Compilation) -> None:
    sibling_layers.merge_sibling_layers(state.graph, state.unrounded)


def _multiplies_half_panels(state: Compilation) -> bool:
    return _in_half(state) and state.settings.targets[0].capabilities.panel_unit is not None


def _round_operands(state: Compilation) -> None:
    half_operands.round_operands(state.graph, state.unrounded)


def _use_winograd(state: Compilation) -> None:
    rule = winograd.rule_for(state.graph, state.selector, state.environment.device, state.options)
    apply_rewrite(rule, state.graph, state.declines)


def _assign_storage(state: Compilation) -> None:
    settings, context = state.settings, state.environment.context
    state.storage = StorageMap(state.graph, context, settings.forced_storage, settings.half)


def _find_norms(state: Compilation) -> None:
    state.norms = find_norms(state.uses, state.declines)


def _form_groups(state: Compilation) -> None:
    views = state.storage.view_nodes
    state.groups = group_nodes(state.uses, views, state.norms, state.options.fusion)


def _fuse_convolution_pairs(state: Compilation) -> None:
    index = state.group_index()
    state.groups = fuse_convolution_pairs(index, state.selector, state.storage, state.declines)


def _fold_moves(state: Compilation) -> None:
    state.groups = strided_views.fold_moves(state.groups or [], state.storage, state.declines)


def _select_kernels(state: Compilation) -> None:
    selector, groups = state.selector, state.groups or []
    selector.assign_launches([group.lead for group in groups])
    state.steps = [lower(group, selector.choose(group.lead), state.storage) for group in groups]
    selector.require_forced_variant_used()


def _schedule(state: Compilation) -> None:
    state.times = list(range(len(state.steps)))
    if state.settings.chained:  # Sort by level, so that independent steps are adjacent and overlap.
        levels = scheduling.dependency_levels(state.steps, state.storage)
        state.steps = [state.steps[i] for i in sorted(state.times, key=levels.__getitem__)]
        state.groups, state.times = [step.group for step in state.steps], sorted(levels)


def _plan_memory(state: Compilation) -> None:
    limits = state.environment.device.limits
    state.memory = plan_memory(state.graph, state.steps, state.times, state.storage, limits)


def _cut_into_launches(state: Compilation) -> None:
    limits = state.environment.device.limits
    state.launches = scheduling.cut_into_launches(state.steps, state.memory, limits)


# docs/adding-a-fusion.md describes each pass.
PASSES = [
    Pass(
        "keep_stored_weights", _keep_stored_weights, _may_keep_stored_weights, changes_nodes=False
    ),
    Pass("specialize", _specialize),
    Pass("configure", _configure, changes_nodes=False),
    rewrite("unpad_sums", padded_sums.RULE),
    rewrite("scale_tiny_weights", tiny_weights.RULE, _in_half),
    Pass("estimate_ranges", _estimate_ranges, _in_half, changes_nodes=False),
    Pass("decompose", lambda state: decompose(state.graph)),
    Pass("remove_no_ops", lambda state: remove_no_ops(state.graph)),
    rewrite("cancel_transposes", transposes.RULE),
    rewrite("fold_padding", padding.RULE),
    rewrite("fold_layer_reshapes", layer_reshapes.RULE),
    Pass("remove_dead_nodes", lambda state: remove_dead_nodes(state.graph)),
    Pass("update_in_place", lambda state: in_place.update_in_place(state.graph), _has_state),
    Pass("check_capabilities", _check_capabilities, changes_nodes=False),
    Pass("isolate_boundary", _isolate_boundary),
    Pass("keep_in_float", _keep_in_float, _in_half, changes_nodes=False),
    Pass(
        "fuse_decoder",
        lambda state: fuse_decoder(state.graph, state.settings.targets, state.declines),
        lambda state: state.options.fusion and _has_state(state),
    ),
    Pass("merge_sibling_layers", _merge_sibling_layers, _may_make_views),
    Pass("round_operands", _round_operands, _multiplies_half_panels),
    Pass(
        "use_winograd",
        _use_winograd,
        lambda state: state.settings.tactics.winograd or state.options.conv_variant is not None,
    ),
    # From here on, the graph's nodes and values stay as they are.
    Pass("assign_storage", _assign_storage, changes_nodes=False),
    Pass("find_norms", _find_norms, lambda state: state.options.fusion, changes_nodes=False),
    Pass("form_groups", _form_groups),
    fusion("fuse_attention", attention.RULE),
    fusion("fuse_excitation", excitation.RULE, lambda state: state.options.conv_variant is None),
    Pass(
        "fuse_convolution_pairs",
        _fuse_convolution_pairs,
        lambda state: state.options.fusion and state.settings.tactics.separable,
    ),
    Pass("fold_moves", _fold_moves, _may_make_views),
    Pass("select_kernels", _select_kernels),
    Pass("schedule", _schedule),
    Pass("plan_memory", _plan_memory),
    Pass("cut_into_launches", _cut_into_launches),
]
