"""Feature switches in kernel files resolve as a C preprocessor would resolve them."""

import itertools

import numpy as np
import pytest

from cl_delegate import cl
from cl_delegate.driver.kernel_files import apply_switches

BRANCHES = """#if A
1
#elif B
#if !C
2
#else
3
#endif
#elif C
4
#else
5
#endif"""


def taken(a, b, c):
    return 1 if a else (3 if c else 2) if b else 4 if c else 5


@pytest.mark.parametrize("values", list(itertools.product((0, 1), repeat=3)))
def test_known_switches_leave_one_branch(values):
    assert apply_switches(BRANCHES, dict(zip("ABC", values, strict=True))) == str(taken(*values))


def test_the_compiler_decides_the_switches_that_are_not_known(environment):
    lines, expected = [], []
    for values, known in itertools.product(itertools.product((0, 1), repeat=3), range(8)):
        defines = dict(zip("ABC", values, strict=True))
        given = {name: defines[name] for bit, name in enumerate("ABC") if known >> bit & 1}
        lines += [f"#define {name} {value}" for name, value in defines.items()]
        lines += [f"out[{len(expected)}] =", apply_switches(BRANCHES, given), ";"]
        lines += [f"#undef {name}" for name in defines]
        expected.append(taken(*values))
    source = "\n".join(["kernel void branches(global int* out) {", *lines, "}"])
    kernel = environment.program_cache.get_kernel(source, "branches")
    out = cl.Buffer.from_data(environment.context, np.zeros(len(expected), np.int32))
    kernel.set_argument(0, out.handle)
    environment.queue.dispatch(kernel, [1], [1])
    assert out.read_data(environment.queue).tolist() == expected
