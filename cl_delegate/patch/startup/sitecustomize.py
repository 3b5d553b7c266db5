"""Patches a Python process at its start. `patch_litert` puts this folder on PYTHONPATH.

Every Python that the program starts imports this module, also one that lacks cl-delegate.
"""

import importlib
import importlib.util
import json
import os
import sys

_PACKAGES = "ai_edge_litert", "tflite_runtime", "tensorflow"


def _patch(folder: str) -> None:
    inherited = os.environ.get("_CL_DELEGATE_PATCH")
    if not inherited:
        return
    is_parents_python = json.loads(inherited)["prefix"] == sys.prefix
    if is_parents_python and importlib.util.find_spec("cl_delegate") is None:
        # The parent found the package in its working folder, or changed sys.path.
        sys.path.append(os.path.normpath(os.path.join(folder, "..", "..", "..")))
    try:
        importlib.import_module("cl_delegate").patch_litert()
    except Exception as error:
        if not is_parents_python and isinstance(error, (ImportError, SyntaxError)):
            if any(map(importlib.util.find_spec, _PACKAGES)):
                sys.stderr.write("cl-delegate cannot be imported by " + sys.executable + ", ")
                sys.stderr.write("so the LiteRT models of this process stay on the CPU.\n")
            return
        # Python would print the error and go on, leaving the models on the CPU.
        sys.stderr.write("cl-delegate cannot patch this process: " + str(error) + "\n")
        os._exit(1)


def _run_the_hidden_sitecustomize(folder: str) -> None:
    sys.path[:] = [path for path in sys.path if path != folder]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)


_folder = os.path.dirname(__file__)
try:
    _run_the_hidden_sitecustomize(_folder)
finally:
    _patch(_folder)
