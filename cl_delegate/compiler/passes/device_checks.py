"""The checks that refuse a graph which needs a missing or faulty device feature."""

from cl_delegate.cl import CLDevice
from cl_delegate.cl.internals import has_fault
from cl_delegate.codegen.capabilities import capabilities_for
from cl_delegate.driver import health
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Graph, Node
from cl_delegate.ops import REGISTRY
from cl_delegate.options import Options


def require_health(graph: Graph, device: CLDevice, options: Options) -> None:
    needs = {
        health.HALF: options.precision != "f32",
        health.QUANTIZED: any(v.quantization for node in graph.nodes for v in node.outputs),
    }
    for feature, is_needed in needs.items():
        if is_needed and has_fault(device, feature):
            raise DeviceError(health.refusal(device.name, feature))


def require_capabilities(graph: Graph, device: CLDevice, options: Options) -> None:
    for node in graph.nodes:
        if lacking := missing_capability(node, device):
            raise DeviceError(f"{node.label} needs {lacking}, which {device.name} lacks")
        forced = (v for v in REGISTRY[node.op].variants if v.name == options.conv_variant)
        for variant in forced:
            if variant.needs and (need := variant.unmet_need(capabilities_for(device, options))):
                raise DeviceError(
                    f"the variant {variant.name!r} of {node.label} needs {need.description}, "
                    f"which {device.name} lacks"
                )


def missing_capability(node: Node, device: CLDevice) -> str | None:
    static = REGISTRY[node.op].static_inputs
    values = [v for i, v in enumerate(node.inputs) if v and i not in static] + node.outputs
    needs_int64 = any(value.dtype.kind in "iucf" and value.dtype.itemsize == 8 for value in values)
    return "64-bit integers" if needs_int64 and not device.supports_int64 else None
