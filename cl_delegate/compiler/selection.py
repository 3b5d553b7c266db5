"""Chooses a variant and a tiling for each node."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cl_delegate.cl import CLDevice
from cl_delegate.errors import InputError, UnsupportedError, one_of
from cl_delegate.graph import Node
from cl_delegate.ops import REGISTRY, convolution, elementwise
from cl_delegate.ops.definition import Candidate, Target, Variant
from cl_delegate.options import Options

Choice = tuple[Variant, Candidate]
Chooser = Callable[[Node, Sequence[Choice]], Choice]

# What a dependent launch and a dependent step inside a launch cost on a GPU, in cycles.
_LAUNCH_CYCLES, _CHAIN_STEP_CYCLES = 9000.0, 3000.0
_CHAIN_SCRATCH = 64


def target_for(device: CLDevice, options: Options, chained: bool, group_limit: int) -> Target:
    largest = min(256 if device.is_gpu else 32, device.limits.max_work_group_size, group_limit)
    return Target(
        is_gpu=device.is_gpu,
        compute_units=device.limits.compute_units,
        group_size=1 << (largest.bit_length() - 1),
        groups_per_unit=2,
        local_memory=min(device.limits.local_memory_size, 48 << 10) - _CHAIN_SCRATCH,
        half=options.precision != "f32",
        ptx=options.vendor_kernels and device.supports_ptx,
        step_cycles=(_CHAIN_STEP_CYCLES if chained else _LAUNCH_CYCLES) * device.is_gpu,
    )


def cheapest(node: Node, choices: Sequence[Choice]) -> Choice:
    return min(choices, key=lambda choice: choice[1].cycles)


class Selector:
    """A forced convolution variant is used wherever it applies, and must apply somewhere."""

    def __init__(self, target: Target, forced: str | None, chooser: Chooser = cheapest) -> None:
        if forced is not None and forced not in convolution.VARIANT_NAMES:
            raise InputError(
                f"unknown conv_variant {forced!r}; use one of {one_of(convolution.VARIANT_NAMES)}"
            )
        self._target, self._forced, self._chooser = target, forced, chooser
        self._forced_was_used = False

    def choose(self, node: Node) -> Choice:
        choice = self._chooser(node, self._choices(node))
        self._forced_was_used |= choice[0].name == self._forced
        return choice

    def joining_pays(self, joined: Node, *parts: Node) -> bool:
        choices = [self._choices(node) for node in (joined, *parts)]
        if not choices[0]:
            return False
        forced = [options[0][0].name == self._forced for options in choices]
        if any(forced):
            return forced[0]
        together, *apart = (min(option.cycles for _, option in options) for options in choices)
        return self._target.is_gpu and together < sum(apart) + self._target.step_cycles

    def require_forced_variant_used(self) -> None:
        if self._forced is not None and not self._forced_was_used:
            raise UnsupportedError(
                f"conv_variant={self._forced!r} can run no convolution of this model on this "
                "device with these options"
            )

    def _choices(self, node: Node) -> list[Choice]:
        choices = [
            (variant, candidate)
            for variant in REGISTRY[node.op].variants or elementwise.VARIANTS
            if self._target.ptx or not variant.needs_ptx
            for candidate in variant.candidates(node, self._target)
        ]
        return [choice for choice in choices if choice[0].name == self._forced] or choices
