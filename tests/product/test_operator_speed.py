import pytest

from cl_delegate.diagnostics.peak_rates import PeakRates
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.stateful import control
from tools.operator_speed.case import Case, floats, indices, table
from tools.operator_speed.cases import CASES
from tools.operator_speed.timing import report, time_case

WITHOUT_A_KERNEL = {
    *control.NAMES,
    *("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
    *("DENSIFY", "SHAPE", "ZEROS_LIKE", "RANK", "BROADCAST_ARGS"),
}


def test_every_operator_with_a_kernel_has_a_case():
    public = {name for name, op in REGISTRY.items() if not op.internal and ":" not in name}
    assert public - {case.op for case in CASES.values()} == WITHOUT_A_KERNEL


@pytest.mark.slow
def test_every_case_is_a_valid_model():
    for case in CASES.values():
        assert [node.op for node in case.build()[0].nodes] == [case.op]


def test_the_report_counts_what_is_read_and_puts_the_worst_first():
    gather = time_case(Case("GATHER", "", table(64, 8), indices(2, below=64)))
    assert gather.bytes == 2 * 64 + 8
    slow = time_case(Case("NEG", "", floats(4)))._replace(bytes=1, kernels=gather.kernels)
    lines = report([gather, slow], PeakRates(1e9, 1e9), 0).splitlines()
    assert [line.split()[0] for line in lines] == ["operator", "NEG", "GATHER"]
