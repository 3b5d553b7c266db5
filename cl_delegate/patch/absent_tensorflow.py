"""Supplies `tensorflow.lite` where TensorFlow is not installed, and only to code that uses it.

Many libraries try `import tensorflow` to learn whether they can use all of it. Such an import must
still fail, whatever was imported before. So the stand-in never enters `sys.modules`, and is handed
out by a wrapper of `__import__`.
"""

from __future__ import annotations

import builtins
import functools
import linecache
import re
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from cl_delegate.delegate.stock import RUNTIMES
from cl_delegate.patch import stand_ins

_USE_OF_LITE = re.compile(r"\.lite\b")


def install() -> None:
    original = builtins.__import__

    def import_with_lite(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if not level and name[:10] == "tensorflow" and name in (modules := _modules()):
            wanted = modules[name]
            if name != "tensorflow" or _uses_lite(globals or {}, fromlist):
                return wanted if fromlist else modules["tensorflow"]
        return original(name, globals, locals, fromlist or (), level)

    builtins.__import__ = import_with_lite


def _uses_lite(importer: Mapping[str, Any], fromlist: Sequence[str] | None) -> bool:
    if fromlist:
        return "lite" in fromlist
    if "__file__" not in importer:  # A notebook's next cell is not written yet.
        return importer.get("__name__") == "__main__"
    source = linecache.getlines(importer["__file__"], dict(importer))
    return any(map(_USE_OF_LITE.search, source)) or importer["__file__"] == "<stdin>"


@functools.cache
def _modules() -> dict[str, ModuleType]:
    members = stand_ins.interpreter_members(RUNTIMES[2])
    contents = {
        "tensorflow": {},
        "tensorflow.lite": {"Interpreter": members["Interpreter"]},
        "tensorflow.lite.experimental": {
            name: members[name] for name in ("OpResolverType", "load_delegate")
        },
        "tensorflow.lite.python": {},
        RUNTIMES[2]: members,
    }
    modules = {name: stand_ins.new_module(name, content) for name, content in contents.items()}
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    return modules
