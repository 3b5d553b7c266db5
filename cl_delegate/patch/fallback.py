"""Decides when a model goes to an installed LiteRT instead, and tells the user where it runs."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from cl_delegate.delegate.stock import stock
from cl_delegate.errors import DeviceError, InputError, printable
from cl_delegate.options import DEVICE_VARIABLE
from cl_delegate.patch import settings

_log = logging.getLogger("cl_delegate")


def installed(module_names: Iterable[str], name: str) -> Iterator[Any]:
    """Yield LiteRT's own class or function from each module that is installed."""
    for module_name in dict.fromkeys(module_names):
        try:
            found = stock(module_name, name)
        except ImportError:
            continue
        yield found


def may_fall_back(error: Exception) -> bool:
    """Return whether LiteRT should get a model that failed so. A user's mistake stays an error."""
    if settings.options.get("require_whole_graph") or isinstance(error, InputError):
        return False
    device = settings.options.get("device", os.environ.get(DEVICE_VARIABLE) or None)
    return not isinstance(error, DeviceError) or device in (None, "gpu")


def name_of(path: Any) -> str:
    is_path = isinstance(path, str | os.PathLike)
    return printable(os.path.basename(os.fsdecode(path))) if is_path else "a model in memory"


def warn(model: str, place: str, reason: object) -> None:
    _log.warning("cl-delegate: %s runs %s, because: %s", model, place, reason)


def announce(model: str) -> None:
    if settings.is_verbose:
        from cl_delegate.driver.process import is_fork_of_owner

        place = "the device, through a helper process" if is_fork_of_owner() else _device_name()
        print(f"cl-delegate: {model} runs on {place}", file=sys.stderr)


def _device_name() -> str:
    from cl_delegate.cl import Environment

    return Environment.shared(settings.options.get("device")).device.name


def explain_failure(model: str, literts_error: Exception | None) -> None:
    """Say why LiteRT did not take over. There is no error of its own if it is not installed."""
    if literts_error is None:
        _log.warning(
            "cl-delegate cannot run all of %s. Install ai-edge-litert for the rest.", model
        )
    else:
        _log.warning("cl-delegate: LiteRT cannot run %s either: %s", model, literts_error)
