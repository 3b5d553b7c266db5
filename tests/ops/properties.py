"""What every operator's property test checks, given a way to draw one of its nodes."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

from cl_delegate.ops import REGISTRY
from tests.support import Case, assert_close, case, check, check_drawn, is_full, noise, run_case
from tools.accuracy import run_litert

# For a property test that is parametrized by type.
half_the_examples = settings(max_examples=-(-settings().max_examples // 2))


@dataclasses.dataclass
class Call:
    """Arrays are inputs of the model, and other operands constants.

    `expected` stands in where LiteRT has no kernel, and `reference` is false where only its default
    resolver has a right one.
    """

    name: str
    operands: list
    options: dict = dataclasses.field(default_factory=dict)
    expected: list | None = None
    reference: bool = True

    def case(self, constant=False):
        static = REGISTRY[self.name].static_inputs
        given = {
            position: operand
            for position, operand in enumerate(self.operands)
            if isinstance(operand, np.ndarray) and position not in static and not constant
        }

        def describe(op, *symbols):
            symbols = dict(zip(given, symbols, strict=True))
            operands = [symbols.get(position, x) for position, x in enumerate(self.operands)]
            return op(self.name, *operands, **self.options)

        return case(describe, *given.values())

    def answered(self):
        subject = self.case()
        expected = self.expected or run_litert(subject.model, subject.inputs, self.reference)
        return Case(subject.model, subject.inputs, [np.asarray(y) for y in expected])


def check_call(data, call, **options):
    """Checks the call on the device, and constant-folded if the operator can be.

    With --full, the storage, precision and tiling are drawn too.
    """
    subject = call.answered()
    if is_full():
        check_drawn(data, subject, **options)
    else:
        check(subject, **options)
    if REGISTRY[call.name].evaluate:
        outputs, plan = run_case(call.case(constant=True))
        assert all(operation.operators == ("COPY",) for operation in plan.operations)
        assert_close(outputs, subject.expected, 1e-3 if outputs[0].dtype == "f2" else 1e-5)


def small_shapes(min_rank=0, max_rank=6, least=1):
    def of_rank(rank):
        return st.tuples(*[st.integers(least, 9 if rank <= 3 else 4)] * rank)

    return st.integers(min_rank, max_rank).flatmap(of_rank)


def each_type(**lists):
    """Runs a property test for every type of each list, and with --full for every combination.

    Each case gets half of the usual number of examples, and Hypothesis draws others for each.
    """
    longest = max(map(len, lists.values()))
    rows = [[types[row % len(types)] for types in lists.values()] for row in range(longest)]
    cases = pytest.mark.parametrize(
        list(lists), list(itertools.product(*lists.values())) if is_full() else rows
    )
    return lambda test: cases(half_the_examples(test))


def indices(shape, limit, dtype="i4", low=0):
    """Draws indices from `low` up to `limit`, which may vary along the last axis."""
    generator = np.random.default_rng([*shape, int(np.sum(limit))])
    return np.asarray(generator.integers(low, limit, shape), dtype)


def small(shape, dtype, seed=0):
    """Returns numbers whose sums fit every type, with many equal ones."""
    values = np.rint(3 * noise(shape, seed=seed))
    return np.asarray(np.abs(values) if np.dtype(dtype).kind == "u" else values, dtype)
