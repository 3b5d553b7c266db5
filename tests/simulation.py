"""Runs variants under Oclgrind for test_oclgrind.py, with a heading before each one's faults.

oclgrind --data-races --build-options -cl-opt-disable python -m tests.simulation [--full] [NAME...]
"""

import dataclasses
import os
import sys
import traceback

from cl_delegate.compiler.select.selection import cheapest
from tests.ops.variants import CPU_FILES, VARIANTS, forcing, on_cpu, sample
from tests.support import STORAGES, TOLERANCE, assert_close, compile_case
from tools.simulator import run_apart

HEADING = "=== "
PORTABLE = [name for name, variant in VARIANTS.items() if not variant.needs]
# Edits of elementwise.cl. The overrun stays inside the padding that an arena would have.
PLANTED = {
    "planted overrun": ("row < args.dst.Rows()", "row <= args.dst.Rows()"),
    "planted race": ("if (row", "args.dst.StoreRow((float4)(LANE), 0, 0); if (row"),
}


def simulate(name, channels=7, tiling=None, cpu=False, **options):
    """`tiling` runs from 0 to 1 through those that the variant offers. Oclgrind counts as a GPU."""

    def choose(node, choices):
        if cpu:
            return on_cpu()(node, choices)
        own = [choice for choice in choices if choice.variant.name == name]
        if own and tiling is not None:
            return own[round(tiling * (len(own) - 1))]
        return cheapest(node, own or choices)

    subject = sample(name, channels)
    compiled = compile_case(
        subject, chaining=False, **forcing(name) | {"chooser": choose}, **options
    )
    assert name in [step.variant for step in compiled.steps]
    tolerance = TOLERANCE[options.get("precision", "f32")]
    assert_close(run_apart(compiled, subject.inputs), subject.oracle(), tolerance)


def plant(old, new):
    subject = sample("elementwise", 7)
    compiled = compile_case(subject, chaining=False)
    (step,) = compiled.steps
    assert step.operation.source.count(old) == 1
    step.operation = dataclasses.replace(
        step.operation, source=step.operation.source.replace(old, new)
    )
    run_apart(compiled, subject.inputs)


def configurations(name, position, full):
    """Ragged and whole slices take different paths through the selectors."""
    yield {}
    yield {"channels": 8, "precision": "f32_f16", "tiling": position % 2}
    if name in CPU_FILES:
        yield from ({"cpu": True, "channels": channels} for channels in (3, 7, 16))
    if full:
        yield from ({"tiling": step / 4, "channels": 7 + step} for step in range(5))
        yield from ({"storage": s, "channels": 4 if "SINGLE" in s else 7} for s in STORAGES[1:])


def main(arguments):
    def attempt(heading, action, *given, **options):
        print(HEADING + heading, file=sys.stderr, flush=True)
        try:
            action(*given, **options)
        except Exception:
            traceback.print_exc()

    os.environ["CL_DELEGATE_DEVICE"] = "oclgrind"
    names = [argument for argument in arguments if argument != "--full"]
    for position, name in enumerate(PORTABLE):
        for options in configurations(name, position, "--full" in arguments):
            if name in names or not names:
                attempt(f"{name} {options}", simulate, name, **options)
    for name, edit in {} if names else PLANTED.items():
        attempt(name, plant, *edit)


if __name__ == "__main__":
    main(sys.argv[1:])
