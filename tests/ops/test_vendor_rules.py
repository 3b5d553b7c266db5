"""The plans for GPUs with few registers: what they leave out, and that their kernels are right."""

import pytest

from cl_delegate.cl.planning import ProfiledDevice
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.codegen.vendor_rules import VendorRules
from cl_delegate.compiler.select.selection import Tactics, targets_for
from cl_delegate.options import Options
from tests.ops.language.decoders import Layer
from tests.ops.matmul.layers import grant, recording
from tests.ops.variants import forcing, sample
from tests.support import case, check, compile_case, weights


@pytest.fixture
def few_registers(pretend, monkeypatch):
    pretend(is_gpu=True, compute_units=1)
    grant(monkeypatch, rules=VendorRules(registers=64))


@pytest.mark.parametrize(
    ("profile", "registers", "cores"),
    [("intel-xe-lp", 64, 6), ("intel-xe2", 128, 8), ("amd-rdna3", 128, 48), ("mali-g710", 64, 7)],
)
def test_the_rules_of_a_profile(profile, registers, cores):
    (target,) = targets_for(ProfiledDevice(PROFILES[profile]), Options(), Tactics(), False, 1024)
    assert (target.capabilities.rules.registers, target.compute_units) == (registers, cores)


@pytest.mark.parametrize("variant", ["pointwise", "matmul"])
def test_large_tilings_are_not_offered(few_registers, variant):
    sums = set()

    def choose(node, choices):
        sums.update(c.candidate.tiling.rows * c.candidate.tiling.slices for c in choices)
        return choices[0]

    subject = case(lambda op, x: op("FULLY_CONNECTED", x, weights(256, 64), None), (512, 64))
    compile_case(subject, choose, conv_variant=variant, chaining=False)
    assert sums == {1, 2, 4}


@pytest.mark.parametrize("name", ["matmul", "separable", "depthwise", "attention"])
def test_kernels_with_rolled_loops(few_registers, name):
    options, seen = forcing(name), []
    options["chooser"] = recording("LIMITS_UNROLLING", seen, *filter(callable, options.values()))
    check(sample(name, 7), chaining=False, **options)
    assert any(seen)


def test_a_decoder_whose_items_hold_few_rows(few_registers):
    check(Layer(channels=64, hidden=192).case(), chaining=False)
