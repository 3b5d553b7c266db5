"""Kernel selection that avoids unsafe half precision and known driver faults."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from cl_delegate.cl import CLDevice
from cl_delegate.compiler.select.selection import Choice, Chooser, Selector
from cl_delegate.driver import health
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Node
from cl_delegate.ops.conv.excitation import EXCITATION
from cl_delegate.ops.conv.problem import multiplying_part, parts_of
from cl_delegate.ops.definition import Target, Variant
from cl_delegate.ops.matmul.arithmetic import Arithmetic, arithmetic_for
from cl_delegate.ops.matmul.attention import ATTENTION


class RestrictedSelector(Selector):
    """A selector that skips faulty variants, and gives `unrounded` nodes float32 kernels."""

    def __init__(
        self,
        targets: Sequence[Target],
        forced: str | None,
        chooser: Chooser,
        device: CLDevice,
        unrounded: Collection[Node],
    ) -> None:
        super().__init__(targets, forced, chooser)
        self._device, self._unrounded = device, set(unrounded)
        self._deep: set[Node] = set()

    def keep_unrounded(self, node: Node) -> None:
        self._unrounded.add(node)

    def treat_as_deep(self, node: Node) -> None:
        """Let a shallow product be summed in half, since it is a part of a deep layer."""
        self._deep.add(node)

    def sums_in_half(self, layer: Node) -> bool:
        is_rounded = layer not in self._unrounded
        return is_rounded and arithmetic_for(layer, self._targets[0]) is Arithmetic.HALVES

    def trusts(self, variant: str, node: Node) -> bool:
        return not self._targets[0].capabilities.has_fault(variant, *_forms(node, self._targets[0]))

    def _choices_for(self, node: Node, target: Target) -> list[Choice]:
        parts = parts_of(node)
        layers = node.options.products if node.op == ATTENTION else parts
        if not self._unrounded.isdisjoint(layers):
            target = dataclasses.replace(target, half=False)
        elif not self._deep.isdisjoint(layers):
            target = dataclasses.replace(target, least_half_depth=0)
        choices = super()._choices_for(node, target)
        if not target.capabilities.faults:
            return choices
        forms = _forms(multiplying_part(node), target)
        usable = [c for c in choices if not _is_faulty(c.variant, target, forms)]
        name = choices[0].variant.name if choices and not usable else None
        is_fused = len(parts) > 1 or node.op in (ATTENTION, EXCITATION)  # Its parts can run alone.
        if name is not None and (not is_fused or name == self._forced):
            raise DeviceError(health.refusal(self._device.name, f"the variant {name!r}"))
        return usable


def _is_faulty(variant: Variant, target: Target, forms: Sequence[str]) -> bool:
    names = variant.name, *variant.built_on
    return any(target.capabilities.has_fault(name, *forms) for name in names)


def _forms(node: Node, target: Target) -> list[str]:
    if node.output.dtype.kind != "f":
        return [health.IN_INTEGERS]
    is_compact = any(value.dtype.kind != "f" for value in node.operands[1:2])
    return [health.IN_HALF] * target.half + [health.WITH_INT8_WEIGHTS] * is_compact
