"""The selection of a variant and a tiling for each node, and of whether it runs in a chain."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from cl_delegate.cl import CLDevice
from cl_delegate.codegen.capabilities import Capabilities, capabilities_for
from cl_delegate.codegen.chain import POINTER_BYTES, WRAPPER_BYTES
from cl_delegate.errors import InputError, UnsupportedError, one_of
from cl_delegate.graph import Node
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.conv import convolution
from cl_delegate.ops.cost.model import cost_model_for
from cl_delegate.ops.definition import Candidate, Target, Variant
from cl_delegate.ops.elementwise import expressions
from cl_delegate.options import Options

# The bytes of local memory that a driver may take, and that a chain with 128 buffers needs.
_DRIVER_SCRATCH, _CHAIN_SCRATCH = 64, WRAPPER_BYTES + 128 * POINTER_BYTES
# The cost of starting a chain, and the shortest step that could repay a launch of its own.
CHAIN_START_CYCLES, _LONG_STEP_CYCLES = 12_000, 20_000
# A chain's waits time out after seconds, which a long loop in one work group could take.
_CHAIN_TIMEOUT_CYCLES = 50_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tactics:
    """The model-wide choices that the tuner may make. The user's options override them."""

    group_size: int | None = None
    chain_group_size: int | None = None
    chaining: bool = True
    separable: bool = True  # Whether a depthwise convolution may fuse with a pointwise one.
    winograd: bool = True
    storage: str | None = None


class Choice(NamedTuple):
    variant: Variant
    candidate: Candidate
    target: Target


Chooser = Callable[[Node, Sequence[Choice]], Choice]


def targets_for(
    device: CLDevice,
    options: Options,
    tactics: Tactics,
    chained: bool,
    group_limit: int,
    capabilities: Capabilities | None = None,
) -> list[Target]:
    """Return the targets for an operation: a chain stage, a separate launch, or both in order."""

    def group_size(wanted: int) -> int:
        return 1 << (min(wanted, device.limits.max_work_group_size, group_limit).bit_length() - 1)

    capabilities = capabilities or capabilities_for(device, options)
    usual = 128 if device.is_gpu else 32
    size = group_size(tactics.group_size or usual)
    alone = Target(
        is_gpu=device.is_gpu,
        compute_units=max(1, device.limits.compute_units // capabilities.rules.units_per_core),
        group_size=size,
        groups_per_unit=max(2, 512 // size) if device.is_gpu else 2,
        local_memory=min(device.limits.local_memory_size, 48 << 10) - _DRIVER_SCRATCH,
        half=options.precision != "f32",
        capabilities=capabilities,
        costs=cost_model_for(device.handle.vendor, device.name),
        chained=False,
        max_group_size=group_size(group_limit),
        half_sums=options.precision == "f16" and capabilities.half_arithmetic,
    )
    # Run one work group per compute unit. With two, one unit could claim two tasks while
    # another idles.
    size = group_size(tactics.chain_group_size or (512 if capabilities.memory_ordering else usual))
    stage = dataclasses.replace(
        alone,
        group_size=size,
        groups_per_unit=1,
        local_memory=alone.local_memory - _CHAIN_SCRATCH,
        chained=True,
    )
    if not chained:
        return [alone]
    return [stage] if options.chaining else [stage, alone]


def cheapest(node: Node, choices: Sequence[Choice]) -> Choice:
    return min(choices, key=_cycles)


def _cycles(choice: Choice) -> float:
    return choice.candidate.cycles


_first = operator.itemgetter(0)


class Selector:
    """A kernel selector. It uses a forced variant wherever it applies, which must be somewhere."""

    def __init__(self, targets: Sequence[Target], forced: str | None, chooser: Chooser) -> None:
        if forced is not None and forced not in convolution.VARIANT_NAMES:
            raise InputError(
                f"unknown conv_variant {forced!r}; use one of {one_of(convolution.VARIANT_NAMES)}"
            )
        self._targets, self._forced, self._chooser = targets, forced, chooser
        self._forced_was_used = False
        self._known: dict[Node, list[list[Choice]]] = {}
        self._assigned: dict[Node, list[Choice]] = {}

    def assign_launches(self, nodes: Sequence[Node]) -> None:
        """Decide which of the nodes, run in this order, get a launch of their own.

        That depends on the neighbours, since every chain has to be started.
        """
        # The cheapest way so far that ends in a chain, and that does not, as a linked list.
        ways: dict[bool, tuple[float, Any]] = {False: (0.0, None)}
        for node in nodes:
            extended = {}
            for choices in self._options(node):
                chained = choices[0].target.chained
                cycles, way = min(
                    (
                        (cycles + CHAIN_START_CYCLES * (chained and not was_chained), way)
                        for was_chained, (cycles, way) in ways.items()
                    ),
                    key=_first,
                )
                # A kernel without an estimate must not hide the differences between the others.
                own = min(_CHAIN_TIMEOUT_CYCLES * 2, *map(_cycles, choices))
                extended[chained] = cycles + own, (choices, way)
            ways = extended
        way = min(ways.values(), key=_first)[1]
        for node in reversed(nodes):
            self._assigned[node], way = way

    def choose(self, node: Node) -> Choice:
        choice = self._chooser(node, self._assigned.get(node) or self._choices(node))
        self._forced_was_used |= choice.variant.name == self._forced
        return choice

    def can_run(self, node: Node) -> bool:
        return bool(self._choices(node))

    def least_cycles(self, node: Node) -> float:
        return min(map(_cycles, self._choices(node)))

    def gain_of_fusing(self, fused: Node, *parts: Node) -> float:
        """Estimate the cycles saved by running `fused` instead of `parts`.

        Infinity forces the fusion, and minus infinity forbids it. Only a GPU's estimates are
        comparable between operators.
        """
        is_gpu = self._targets[0].is_gpu
        if not (is_gpu or self._forced) or not self.can_run(fused):
            return -math.inf
        forced = [self._is_forced(self._choices(node)) for node in (fused, *parts)]
        if any(forced) or self._forced in convolution.FUSED_VARIANT_NAMES:
            return math.inf if forced[0] else -math.inf
        gain = sum(map(self.least_cycles, parts)) - self.least_cycles(fused)
        return gain if is_gpu else -math.inf

    def require_forced_variant_used(self) -> None:
        if self._forced is not None and not self._forced_was_used:
            raise UnsupportedError(
                f"conv_variant={self._forced!r} can run no convolution of this model on this "
                "device with these options"
            )

    def _choices(self, node: Node) -> list[Choice]:
        """Return the choices for a chain stage, or for a separate launch if that is faster."""
        return min(self._options(node), key=lambda choices: min(map(_cycles, choices), default=0))

    def _options(self, node: Node) -> list[list[Choice]]:
        """Return the node's choices for each target that is worth considering, and safe."""
        if node not in self._known:
            options = [self._choices_for(node, self._targets[0])]
            best = min(map(_cycles, options[0]), default=0.0)
            if len(self._targets) > 1 and (self._forced or best > _LONG_STEP_CYCLES):
                alone = self._choices_for(node, self._targets[1])
                is_forced_alone = self._is_forced(alone) and not self._is_forced(options[0])
                if best > _CHAIN_TIMEOUT_CYCLES or is_forced_alone:
                    options = [alone]
                elif best > _LONG_STEP_CYCLES:
                    options.append(alone)
            self._known[node] = options
        return self._known[node]

    def _is_forced(self, choices: Sequence[Choice]) -> bool:
        return bool(choices) and choices[0].variant.name == self._forced

    def _choices_for(self, node: Node, target: Target) -> list[Choice]:
        def choices_of(variants: Iterable[Variant]) -> list[Choice]:
            return [
                Choice(variant, candidate, target)
                for variant in variants
                if variant.unmet_need(target.capabilities) is None
                and not (variant.only_alone and target.chained)
                for candidate in variant.candidates(node, target)
            ]

        variants = REGISTRY[node.op].variants or expressions.VARIANTS
        return choices_of(v for v in variants if v.name == self._forced) or choices_of(variants)
