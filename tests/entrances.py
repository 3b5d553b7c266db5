"""Runs a series of calls through every entrance, beside LiteRT's reference kernels."""

import cl_delegate as cld
from tests.delegate.test_delegate import litert, reference_of, run
from tests.support import assert_close


def delegated(model, delegate):
    resolver = litert.OpResolverType.BUILTIN_REF
    return litert.Interpreter(
        model_content=model,
        experimental_delegates=[delegate],
        experimental_op_resolver_type=resolver,
    )


def check_calls(model, calls, tolerance=1e-5, oracle=None, **options):
    """Returns the delegate's report. `oracle` is another model, or LiteRT interpreter, to go by."""
    if oracle is None or isinstance(oracle, bytes):
        oracle = reference_of(oracle or model)
    delegate = cld.GpuDelegate(**options)
    loaded = cld.load(model, **options)
    interpreters = cld.Interpreter(model_content=model, **options), delegated(model, delegate)
    for inputs in calls:
        expected = run(oracle, inputs)
        assert_close(loaded.run(*inputs), expected, tolerance)
        for interpreter in interpreters:
            assert_close(run(interpreter, inputs), expected, tolerance)
    return delegate.report


def declined_operators(report):
    return sorted({node.operator for node in report.declined})
