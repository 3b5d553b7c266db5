"""The kernels that shuffle within sub-groups: emulated at each width, and on the device's own."""

import dataclasses

import numpy as np
import pytest

from cl_delegate.cl import Environment
from cl_delegate.cl.planning import ProfiledDevice
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.codegen.capabilities import capabilities_of
from cl_delegate.codegen.sub_groups import Shuffles, shuffles_of, shuffles_work
from cl_delegate.compiler.select.selection import Tactics, cheapest
from cl_delegate.ops.matmul.direct import ShuffledTiling
from tests.layers import attend
from tests.ops.language.decoders import Layer
from tests.ops.matmul.layers import grant, layers, recording
from tests.ops.variants import sample
from tests.support import case, check

WIDTHS = [8, 16, 32, 64, 128]


def tiled(is_wanted):
    def choose(node, choices):
        return cheapest(node, [c for c in choices if is_wanted(c.candidate.tiling)] or choices)

    return choose


def shared(**sizes):
    return tiled(lambda t: isinstance(t, ShuffledTiling) and sizes.items() <= t._asdict().items())


def of_lanes(lanes):
    return tiled(lambda tiling: tuple(tiling) == (lanes,))


def product(variant, dtype=np.float32, precision="f32", **sizes):
    options = {"conv_variant": variant, "precision": precision}
    return lambda: layers(variant, dtype), shared(**sizes), options


def batched():
    return case(lambda op, a, b: op("BATCH_MATMUL", a, b), (2, 19, 37), (2, 37, 70))


CASES = {
    "pointwise": product("pointwise", sharing=8, depth_lanes=1, rows=2),
    "window": product("direct", sharing=4, depth_lanes=4, slices=2),
    "separable in half": product("separable", precision="f16"),
    "bytes": product("direct", np.uint8),
    "batched": (batched, shared(sharing=8), {}),
    "norm": (lambda: sample("row_statistics", 600), of_lanes(128), {}),
    "short norm": (lambda: sample("row_statistics", 21), of_lanes(4), {}),
    "softmax": (lambda: case(lambda op, x: op("SOFTMAX", x), (5, 601)), of_lanes(64), {}),
    "mean": (lambda: case(lambda op, x: op("MEAN", x, [1]), (2, 300, 7)), of_lanes(128), {}),
    "attention": (
        lambda: case(attend, (2, 19, 22), (2, 300, 22), (2, 300, 18)),
        tiled(lambda tiling: tuple(tiling) == (4, 2)),
        {},
    ),
    "decoder": (lambda: Layer(channels=64, hidden=192).case(), cheapest, {}),
}


def check_shuffled(name, shuffles, pretend, monkeypatch, **options):
    pretend(is_gpu=True, compute_units=1)
    grant(monkeypatch, shuffles=shuffles, half_arithmetic=True, integer_dot_products=True)
    (make, chooser, own), seen = CASES[name], []
    tactics = Tactics(group_size=128, chain_group_size=128)
    options = {"chaining": False, "tactics": tactics} | own | options
    check(make(), recording("SHUFFLES", seen, chooser), **options)
    is_nvidia = Environment.shared().device.supports_ptx  # Its compiler cannot shuffle halves.
    assert any(seen) != (is_nvidia and name == "separable in half")


@pytest.mark.parametrize(
    ("name", "width"),
    [
        pytest.param(name, width, marks=[pytest.mark.full] * (column != row % len(WIDTHS)))
        for row, name in enumerate(CASES)
        for column, width in enumerate(WIDTHS)
    ],
)
def test_emulated(name, width, pretend, monkeypatch):
    check_shuffled(name, Shuffles(None, width), pretend, monkeypatch)


@pytest.mark.parametrize("is_standard", [False, True], ids=["vendor's", "standard"])
@pytest.mark.parametrize("name", CASES)
def test_on_the_device(name, is_standard, environment, pretend, monkeypatch):
    shuffles = shuffles_of(environment.device, True, None)
    if shuffles and is_standard:
        shuffles = dataclasses.replace(shuffles, dialect="KHR")
    if not (shuffles and shuffles_work(environment.device, shuffles)):
        pytest.skip("the device has no such shuffles")
    check_shuffled(name, shuffles, pretend, monkeypatch)


@pytest.mark.parametrize("width", [8, 128])
def test_the_known_answer(environment, width):
    assert shuffles_work(environment.device, Shuffles(None, width))


def test_sub_groups_that_are_narrower_than_assumed_fail_the_test(environment):
    class Overstated(Shuffles):
        def probe(self, max_group_size):
            probe = super().probe(max_group_size)
            narrower = probe.source.replace("MOD(lane, SHUFFLE_WIDTH)", "MOD(lane, 8)")
            return probe._replace(source=narrower)

    assert not shuffles_work(environment.device, Overstated(None, 16))


@pytest.mark.parametrize(
    ("profile", "by_default", "standard"),
    [
        ("intel-xe-lp", ("INTEL", 16), ("KHR", 8)),
        ("intel-arc", ("INTEL", 8), ("KHR", 8)),
        ("amd-rdna3", ("AMD", 32), None),
        ("mali-g710", ("KHR", 16), ("KHR", 16)),
    ],
)
def test_the_shuffles_of_a_profile(profile, by_default, standard):
    for vendor_kernels, wanted in ((True, by_default), (False, standard)):
        found = capabilities_of(ProfiledDevice(PROFILES[profile]), vendor_kernels).shuffles
        assert (found and dataclasses.astuple(found)[:2]) == wanted
