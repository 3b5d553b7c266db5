"""Defines a kernel body with its arguments, and the source that all wrappers of a body share."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence

from cl_delegate.cl.arguments import Arguments, Parameter
from cl_delegate.cl.device import CLDevice
from cl_delegate.cl.internals import accepts_register_limit, used_parameters
from cl_delegate.driver import hopper
from cl_delegate.driver.kernel_files import apply_switches, read_kernel_file, specialized_file

_FUNCTION = re.compile(r"^INLINE \w+ (\w+)\(ARGS\b", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)
# Extensions whose functions OpenCL C 1.2 lacks, each with text that shows its use.
_OF_OPENCL_3 = {
    "cl_khr_integer_dot_product": "__opencl_c_integer_dot_product_input_4x8bit",
    "cl_khr_subgroup_shuffle": " sub_group_shuffle(",
}


@dataclasses.dataclass(kw_only=True)
class GPUOperation:
    """Holds source that defines `compute_tile(ARGS, tile, scratch)`, and its arguments."""

    source: str
    tiles: int
    group_size: int
    name: str = "operation"
    arguments: Arguments = dataclasses.field(default_factory=Arguments)
    defines: dict[str, int] = dataclasses.field(default_factory=dict)
    links: dict[str, str] = dataclasses.field(default_factory=dict)
    scratch_bytes: int = 0
    attribute: str = ""  # Of its kernel, to fix the sub-group's size. A device has only one such.
    resident_items: int = 512  # The work items that share a compute unit's registers, if alone.

    @functools.cached_property
    def code(self) -> str:
        return self.arguments.expand(apply_switches(self.source, self.defines), self.links)

    @property
    def needs_hopper(self) -> bool:
        return hopper.MARK in self.source

    def parameters(self) -> list[Parameter]:
        """Return the parameters that the body uses, with the values of the objects now set."""
        return used_parameters(self.arguments, self.code)

    def definition(self, parameters: Sequence[Parameter], baked: bool, suffix: str = "") -> str:
        """Return the body as C. A chain passes a `suffix` to make each stage's names unique."""
        macros = {name: str(int(value)) for name, value in self.defines.items()}
        macros |= {p.name: f"({p.literal})" for p in parameters if baked and p.is_scalar}
        parameters = passed_parameters(parameters, baked)
        # No argument's name begins with an underscore, so none can collide with `args__gate`.
        declared = {"LANE": "const int"} | ({"args__gate": "Gate*"} if suffix else {})
        declared |= {parameter.name: parameter.c_type for parameter in parameters}
        macros["ARGS"] = ", \\\n    ".join(f"{c_type} {name}" for name, c_type in declared.items())
        macros["PASS_ARGS"] = ", ".join(declared)
        if suffix:
            macros |= {name: name + suffix for name in _FUNCTION.findall(self.code)}
        lines = [*(f"#define {name} {value}" for name, value in macros.items()), "", self.code]
        if suffix:
            lines += [f"#undef {name}" for name in (*macros, *_MACRO.findall(self.code))]
        return "\n".join(lines) + "\n"


def passed_parameters(parameters: Sequence[Parameter], baked: bool) -> list[Parameter]:
    """Return the parameters that a body is called with. Baked scalars are macros instead."""
    return [parameter for parameter in parameters if not (baked and parameter.is_scalar)]


@functools.cache
def preamble(group_size: int, *, ptx: bool, coherent: bool = False) -> str:
    """Return the source that begins every program. `coherent` makes reads bypass the cache."""
    switches = {"GROUP_SIZE": group_size, "PTX": ptx, "COHERENT_READS": coherent}
    return specialized_file("lib/common.cl", switches)


def register_limit(device: CLDevice, resident_items: int) -> list[str]:
    """Return the build option, if any, that lets so many work items share a multiprocessor."""
    if not accepts_register_limit(device):
        return []
    return [f"-cl-nv-maxrregcount={min(255, max(64, 65536 // resident_items))}"]


def language_options(device: CLDevice, source: str) -> list[str]:
    """Return the build option, if any, that declares the standard extensions in the source."""
    used = (extension for extension, sign in _OF_OPENCL_3.items() if sign in source)
    return [] if device.extensions.isdisjoint(used) else ["-cl-std=CL3.0"]


def kernel_signature(name: str, parameters: Iterable[str], attribute: str = "") -> str:
    attributes = ", ".join(filter(None, ["reqd_work_group_size(GROUP_SIZE, 1, 1)", attribute]))
    head = f"__kernel __attribute__(({attributes}))"
    return f"{head}\nvoid {name}(" + ",".join(f"\n    {p}" for p in parameters) + ")"


def scratch_declaration(operations: Sequence[GPUOperation]) -> str:
    """Return the statement that declares the local memory which the operations take turns in."""
    size = max(operation.scratch_bytes for operation in operations)
    if any(operation.needs_hopper for operation in operations):
        return f"\n{read_kernel_file('nvidia/large_scratch.cl')}  DECLARE_LARGE_SCRATCH({size});"
    return f"__local float4 scratch[{max(1, -(-size // 16))}];"
