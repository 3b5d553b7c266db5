"""A Ray cluster that stays on this machine. Use it in a process of its own."""

import contextlib
import os
import tempfile
from unittest import mock


@contextlib.contextmanager
def local_ray(**resources):
    os.environ |= {
        # On Linux too this selects loopback, without a look for the route to the internet.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    }
    import ray
    from ray._private import node, ray_constants

    assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early"
    # Even with the dashboard and statistics off, that server asks the clouds' metadata addresses.
    with (
        mock.patch.object(node.Node, "start_api_server"),
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=200 << 20,
            _temp_dir=folder,
            **resources,
        )
        try:
            assert ray.util.get_node_ip_address() in ("127.0.0.1", "::1")
            yield
        finally:
            ray.shutdown()
