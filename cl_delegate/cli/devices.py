"""The `cl-delegate devices` command."""

import dataclasses
from typing import Any

import click

from cl_delegate.cl import CLDevice, Environment
from cl_delegate.cli.common import json_option, print_json, print_table
from cl_delegate.errors import DeviceError


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """List the OpenCL devices, and mark the default."""
    found = CLDevice.all()
    try:
        # A driver that is registered twice lists its devices twice.
        default = [device.handle for device in found].index(CLDevice.select().handle)
    except DeviceError as error:
        if not found:
            raise
        default = None  # Still list them: a user with a wrong CL_DELEGATE_DEVICE needs that.
        click.echo(error, err=True)
    entries = [
        {"index": index, "default": index == default, **_describe(device)}
        for index, device in enumerate(found)
    ]
    if as_json:
        print_json(entries)
        return
    rows = [
        (
            f"{entry['index']}{' (default)' * entry['default']}",
            entry["name"],
            entry["type"],
            f"{entry['platform']} {entry['driver']}",
            entry["limits"]["compute_units"],
            f"{entry['limits']['global_memory_size'] / 2**30:.1f} GiB",
        )
        for entry in entries
    ]
    print_table(("device", "name", "type", "driver", "units", "memory"), rows)
    for entry in entries:
        if entry["problem"]:
            click.echo(f"Device {entry['index']} cannot be used: {entry['problem']}")


def _describe(device: CLDevice) -> dict[str, Any]:
    entry = {
        "name": device.name,
        "type": "GPU" if device.is_gpu else "CPU" if device.is_cpu else "accelerator",
        "platform": device.platform_name,
        "driver": device.driver_version,
        "limits": dataclasses.asdict(device.limits),
    }
    try:
        storages = [storage.name for storage in Environment(device).supported_storages]
    except DeviceError as error:
        return entry | {"storages": [], "problem": str(error)}
    return entry | {"storages": storages, "problem": None}
