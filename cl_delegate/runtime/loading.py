"""Defines `load`, which imports the rest of the package while the driver starts."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import TYPE_CHECKING, Any

from cl_delegate.driver import process
from cl_delegate.errors import Error
from cl_delegate.options import (
    DEVICE_VARIABLE,
    Options,
    TensorStorageType,
    make_options,
    options_for_model,
)
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.tflite.source import ModelSource, content_of

if TYPE_CHECKING:
    from cl_delegate.graph import Network
    from cl_delegate.runtime.model import Model


@freeing_on_failure
def load(
    path_or_bytes: ModelSource,
    device: Any = None,
    precision: str = "f32",
    storage: TensorStorageType | str | None = None,
    *,
    member: str | None = None,
    **options: Any,
) -> Model:
    """Read a .tflite model, and compile it for a device. `Options` lists the other keywords.

    `member` names the model if the file is a bundle, such as a MediaPipe .task.
    """
    chosen = make_options(device=device, precision=precision, storage=storage, **options)
    chosen = options_for_model(chosen, is_file=isinstance(path_or_bytes, str | os.PathLike))
    content, origin = content_of(path_or_bytes, member=member)
    read = functools.partial(_read_network, content, origin)
    begin_driver_start(chosen)

    from cl_delegate.cl.environment import begin_opening
    from cl_delegate.runtime.model import Model, Restoration, store_outline
    from cl_delegate.runtime.plans import fingerprints
    from cl_delegate.runtime.plans.stored_plans import StoredPlans

    # Before the first question to the driver, which may answer only once it has started.
    digest = fingerprints.of_file(content) if chosen.store_plans else None
    opening = None
    with contextlib.suppress(Error):  # `Model` raises it, once the file is known to be good.
        opening = begin_opening(chosen.device)
    if opening and digest and (found := StoredPlans(opening, chosen).read_model(digest)):
        outline, plan = found
        return Model(outline, chosen, Restoration(plan, read), content=content)
    model = Model(read(), chosen, content=content)
    if digest:
        store_outline(model, digest)
    return model


def begin_driver_start(options: Options) -> None:
    """Start the driver in the background, while the caller reads its file."""
    process.begin_start(functools.partial(_takes_the_best_gpu, options))


def _takes_the_best_gpu(options: Options) -> bool:
    """Return whether the best GPU is asked for, and `doctor` has ruled out no device."""
    from cl_delegate.folders import doctor_folder

    default = os.environ.get(DEVICE_VARIABLE) or "gpu"
    if (default if options.device is None else str(options.device)) != "gpu":
        return False
    with contextlib.suppress(OSError):
        return not os.listdir(doctor_folder())
    return True


def _read_network(content: bytes, origin: str) -> Network:
    from cl_delegate.tflite.reader import read_network

    return read_network(content, origin)
