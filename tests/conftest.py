import importlib
import os
import pkgutil
import shutil
import signal

import hypothesis
import pytest

import cl_delegate as cld
import tools
from cl_delegate import cl
from cl_delegate.folders import cache_directory
from cl_delegate.ops import REGISTRY
from tests.processes import require
from tools import accuracy


def pytest_addoption(parser):
    parser.addoption(
        "--full",
        action="store_true",
        help="run every variant in every storage and precision, and more random examples",
    )


def pytest_configure(config):
    # A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C need it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Hypothesis draws on the constants of whatever modules of ours are loaded, so its examples
    # would depend on which tests a worker had run before.
    for package in (cld, tools):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name.split(".")[-1] not in ("__main__", "chart"):  # chart needs matplotlib.
                importlib.import_module(module.name)
    hypothesis.settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        # An example may cost a build, which takes 0.3 s on the CPU driver.
        max_examples=int(os.environ.get("CL_DELEGATE_EXAMPLES", 20 if config.option.full else 10)),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    hypothesis.settings.load_profile("seeded")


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
def _nothing_on_the_host_and_no_lasting_operators():
    registered, threshold = dict(REGISTRY), cld.set_host_threshold(0)
    yield
    cld.set_host_threshold(threshold)
    for name in REGISTRY.keys() - registered.keys():
        del REGISTRY[name]


@pytest.fixture(scope="session")
def environment():
    return cl.Environment.shared()


@pytest.fixture(scope="session")
def context(environment):
    return environment.context


@pytest.fixture(scope="session")
def queue(environment):
    return environment.queue


@pytest.fixture(scope="session")
def shared():
    """The folder of public models and regression cases, beside the checkout."""
    missing = "../shared is absent (CL_DELEGATE_SHARED names another place)"
    require((accuracy.SHARED / "models").is_dir(), missing)
    return accuracy.SHARED
