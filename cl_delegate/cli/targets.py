"""The `--target` flag, which plans for a profile of a GPU instead of a device."""

from typing import Any

import click

from cl_delegate.cl.planning import PlanningEnvironment
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.errors import InputError

target_option = click.option(
    "--target", type=click.Choice(list(PROFILES)), help="Plan for such a GPU, without having one."
)


def device_or_target(device: str | None, target: str | None) -> Any:
    """Return what to give as the option `device`."""
    if target is None:
        return device
    if device is not None:
        raise InputError("--target and --device exclude each other")
    return PlanningEnvironment(PROFILES[target])
