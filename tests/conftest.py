import dataclasses
import importlib
import math
import os
import pkgutil
import shutil
import signal
from pathlib import Path

import hypothesis
import pytest

import cl_delegate as cld
import tools
from cl_delegate import cl
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.compiler import pipeline
from cl_delegate.folders import cache_directory
from cl_delegate.ops import REGISTRY
from cl_delegate.runtime.plans import quick_start
from tests import quick_builds, targets
from tests.processes import ROOT, require
from tools import accuracy


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="add the tests that are marked as slow")
    parser.addoption(
        "--full",
        action="store_true",
        help="run all tests, in every storage, precision and type, with more random examples",
    )
    parser.addoption(
        "--target",
        choices=list(PROFILES),
        help="give every test the plans of that GPU, as far as the device can run them",
    )


def pytest_configure(config):
    # A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C need it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Many tests start a process, which should neither compile our modules anew nor spin in BLAS.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Hypothesis draws on the constants of whatever modules of ours are loaded, so its examples
    # would depend on which tests a worker had run before.
    for package in (cld, tools):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name.split(".")[-1] not in ("__main__", "chart"):  # chart needs matplotlib.
                importlib.import_module(module.name)
    profile = "full" if config.option.full else "seeded"
    hypothesis.settings.register_profile(
        profile,
        derandomize=True,
        database=None,
        deadline=None,
        # An example may cost a build, which takes 0.1 to 1 s on the CPU driver.
        max_examples=int(os.environ.get("CL_DELEGATE_EXAMPLES", 20 if config.option.full else 10)),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    hypothesis.settings.load_profile(profile)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Deselects the tests that need a flag, so that a skip means that something is missing."""
    for item in items:
        if "shared" in item.fixturenames:  # It reads whole models.
            item.add_marker("slow")
    options = config.option
    wanted = {"slow": options.slow or options.full, "full": options.full}
    left_out = {
        item
        for item in items
        for mark, is_wanted in wanted.items()
        if not is_wanted and item.get_closest_marker(mark)
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _no_stored_plans(_private_cache):
    """A fault that one test plants must neither be stored for another, nor be passed over."""
    shutil.rmtree(cache_directory() / "plans", ignore_errors=True)


@pytest.fixture(autouse=True)
def _own_kernels_from_the_first_run(monkeypatch):
    """On a GPU, a quick start would give a test's first runs to the general kernels."""
    monkeypatch.setattr(quick_start, "_MIN_LAYERS", math.inf)


@pytest.fixture(autouse=True)
def _nothing_on_the_host_and_no_lasting_operators():
    registered, threshold = dict(REGISTRY), cld.set_host_threshold(0)
    yield
    cld.set_host_threshold(threshold)
    for name in REGISTRY.keys() - registered.keys():
        del REGISTRY[name]


@pytest.fixture(autouse=True)
def _quick_builds(request):
    with pytest.MonkeyPatch.context() as patch:
        quick_builds.declare_only_used_builtins(patch)
        if not (request.config.option.full or request.node.get_closest_marker("optimized")):
            quick_builds.disable_optimization(patch)
        yield


@pytest.fixture
def plan_for(environment, monkeypatch):
    """Returns a function that makes the device run a profile's plans until the test ends."""
    return lambda name: targets.plan_for(name, environment, monkeypatch)


@pytest.fixture(autouse=True)
def _target(request):
    if name := request.config.option.target:
        request.getfixturevalue("plan_for")(name)


@pytest.fixture(scope="session")
def environment():
    return cl.Environment.shared()


@pytest.fixture(scope="session")
def context(environment):
    return environment.context


@pytest.fixture(scope="session")
def queue(environment):
    return environment.queue


@pytest.fixture
def pretend(environment, monkeypatch):
    """Returns a function that changes the device's attributes and limits until the test ends."""
    device = environment.device

    def change(**changes):
        limits = {name: changes.pop(name) for name in vars(device.limits).keys() & changes}
        for name, value in {
            **changes,
            "limits": dataclasses.replace(device.limits, **limits),
        }.items():
            monkeypatch.setattr(device, name, value)

    return change


@pytest.fixture
def h100(environment, pretend, monkeypatch):
    """Makes the compiler plan for an NVIDIA H100. Such plans cannot be built or run."""
    pretend(
        is_gpu=True,
        supports_ptx=True,
        supports_half_arithmetic=True,
        _accepts_register_limit=True,
        _has_warp_groups=True,
        compute_units=132,
        max_work_group_size=1024,
        local_memory_size=48 << 10,
        max_allocation_size=20 << 30,
        max_parameter_size=32764,
        sub_buffer_alignment=512,
    )
    monkeypatch.setattr(pipeline, "chaining_works", lambda *arguments: True)
    return environment.device


@pytest.fixture(scope="session")
def shared():
    """The folder of public models and regression cases, beside the checkout."""
    missing = "../shared is absent (CL_DELEGATE_SHARED names another place)"
    require((accuracy.SHARED / "models").is_dir(), missing)
    return accuracy.SHARED


@pytest.fixture(scope="session")
def vendors():
    """The folder that tools/vendors/install.sh has filled with other drivers and compilers."""
    folder = Path(os.environ.get("CL_DELEGATE_VENDORS") or ROOT / ".venv/vendors").absolute()
    parts = "intel-cpu", "pocl7", "ocloc", "amdgcn"
    missing = f"other vendors' tools are absent (tools/vendors/install.sh {folder})"
    require(all((folder / "bin" / part).exists() for part in parts), missing)
    return folder
