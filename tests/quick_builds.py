"""Shortens the CPU driver's builds, which are most of the suite's time.

Two thirds of PoCL's front end go to parsing its declarations of all builtin functions, and much of
its back end to optimizing kernels that a test runs once, on a few elements.
"""

import contextlib
import functools
import importlib.metadata
import re

import pytest

from cl_delegate.cl import program
from cl_delegate.cl.program_cache import ProgramCache
from cl_delegate.errors import DeviceError

DECLARATION = re.compile(r"\w[\w ]*__ovld[\w ]* (\w+)\s*\([^()]*\);\s*")
PLAIN_CONVERSION = re.compile(r"convert_[a-z]+\d*")
# PoCL inlines large functions around barriers in these, and is slower if they come unoptimized.
INLINES_MUCH = re.compile(r"void chain\(|recurrence_kernel")


def is_pip_pocl(handle):
    return handle.platform.version.startswith("OpenCL 3.0 PoCL 3.0") and bool(header_lines())


@functools.cache
def header_lines():
    """Returns the lines of PoCL's opencl-c.h, each with the function that it declares, if any."""
    try:
        files = importlib.metadata.files("pocl-binary-distribution")
    except importlib.metadata.PackageNotFoundError:
        return []
    text = next(file for file in files if file.name == "opencl-c.h").read_text()
    text = re.sub(r'/\*.*?\*/|//[^\n]*|#include "opencl-c-base.h"', "", text, flags=re.DOTALL)
    lines = filter(str.strip, text.replace("_OPENCL_H_", "SHORT_OPENCL_H").splitlines())
    return [(line, (found := DECLARATION.fullmatch(line)) and found[1]) for line in lines]


def with_declarations(source):
    """Prepends every overload of the builtin functions that the source names."""
    words = set(re.findall(r"\w+", source))
    pastes_conversions = "convert_##" in source
    kept = [
        line
        for line, name in header_lines()
        if not name or name in words or (pastes_conversions and PLAIN_CONVERSION.fullmatch(name))
    ]
    return "\n".join([*kept, "#line 1", source])


def declare_only_used_builtins(monkeypatch):
    """Replaces PoCL's header by the part that a program uses, which gives the same code."""
    build = program.build_from_source

    def build_with_short_header(context, device, source, options=()):
        if is_pip_pocl(device):
            try:
                return build(context, device, with_declarations(source), [*options, "-D_OPENCL_H_"])
            except DeviceError:
                pass  # A macro made up a name, or the source is wrong: the whole header decides.
        return build(context, device, source, options)

    monkeypatch.setattr(program, "build_from_source", build_with_short_header)


def disable_optimization(monkeypatch):
    """Builds for PoCL with -cl-opt-disable, which becomes part of the cached program's key."""
    get_program = ProgramCache.get_program

    def get_unoptimized_program(self, source, options=()):
        if is_pip_pocl(self.context.device.handle) and not INLINES_MUCH.search(source):
            options = [*options, "-cl-opt-disable"]
        return get_program(self, source, options)

    monkeypatch.setattr(ProgramCache, "get_program", get_unoptimized_program)


@contextlib.contextmanager
def enabled():
    """Speeds up the builds of a fixture that outlives a test, as conftest.py does for tests."""
    with pytest.MonkeyPatch.context() as patch:
        declare_only_used_builtins(patch)
        disable_optimization(patch)
        yield
