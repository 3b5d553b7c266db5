"""Layers that reach each portable schedule, and a way to give the device a GPU's capabilities."""

import dataclasses

import numpy as np

from cl_delegate.codegen.capabilities import capabilities_of
from cl_delegate.compiler.select import selection
from tests.support import Scaled, case, noise, scale, weights

IMAGE = (2, 3, 5, 259)


def grant(monkeypatch, **changes):
    """Makes plans for the device without its matrix unit, and with the changed capabilities."""

    def changed(device, options):
        found = capabilities_of(device, options.vendor_kernels)
        return dataclasses.replace(found, matrix_unit=None, panel_unit=None, **changes)

    monkeypatch.setattr(selection, "capabilities_for", changed)


def layers(variant, dtype=np.float32, int4=False):
    """Returns a case for the variant. Its depth takes more than one run of half sums."""
    is_float, is_unsigned = dtype == np.float32, dtype == np.uint8

    def layer(op, name, x, *shape):
        if is_float:
            filters = weights(*shape)
            return op(name, x, filters, weights(shape[3 if "DEPTH" in name else 0]), **extra(name))
        stored = Scaled(noise(shape, dtype) >> 4 * int4, scale(0.001, 117 * is_unsigned), int4)
        bias = Scaled(np.zeros(shape[3 if "DEPTH" in name else 0], np.int32), scale(0.0001))
        return op(name, x, stored, bias, result_quantization=activations, **extra(name))

    def extra(name):
        return {"depth_multiplier": 1} if "DEPTH" in name else {}

    def describe(op, x):
        if "separable" in variant:
            x = layer(op, "DEPTHWISE_CONV_2D", x, 1, 3, 3, IMAGE[3])
        window = 3 if variant in ("direct", "matmul") else 1
        x = layer(op, "CONV_2D", x, 21, window, window, IMAGE[3])
        return layer(op, "DEPTHWISE_CONV_2D", x, 1, 3, 3, 21) if variant == "expanded" else x

    activations = scale(0.1, 131 if is_unsigned else -5)
    return case(describe, IMAGE if is_float else Scaled(noise(IMAGE, dtype), activations))


def recording(switch, seen, chooser=selection.cheapest):
    """Returns a chooser that notes each kernel's value of the switch."""

    def choose(node, choices):
        choice = chooser(node, choices)
        seen.append(choice.candidate.build().defines.get(switch))
        return choice

    return choose
