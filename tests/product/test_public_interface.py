"""Programs and scripts that work today keep working. Additions are welcome."""

import json

import click
import numpy as np
import pytest

import cl_delegate as cld
from tools.public_interface import PINNED, breaking_changes, current, describe, describe_command


def test_nothing_that_was_promised_has_changed():
    pinned = json.loads(PINNED.read_text())
    assert {"load", "Model.run", "GpuData.buf_size", "cl.Buffer", "cl-delegate run"} <= set(pinned)
    assert breaking_changes(pinned, current()) == []


@pytest.mark.parametrize(
    ("function", "breaks"),
    [
        (lambda a, b=1, *, c=2: 0, False),
        (lambda a, b=1, d=0, *, e=0, c=2, **more: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda x, b=1, *, c=2: 0, True),
        (lambda a, /, b=1, *, c=2: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, b, *, c=2: 0, True),
        (lambda a, b=3, *, c=2: 0, True),
        (lambda a, b=1: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
        (7, True),
    ],
)
def test_changes_of_a_signature(function, breaks):
    pinned = describe("f", lambda a, b=1, *, c=2: 0)
    assert bool(breaking_changes(pinned, describe("f", function))) == breaks


def test_changes_of_a_class():
    class Old:
        def __init__(self):
            self.size, self.name, self.shape, self._own = 1, 2, 3, 4

    class New:
        size = property(lambda self: 1)

        def shape(self):
            return 3

    assert breaking_changes(describe("C", Old), describe("C", New)) == [
        "C.name is gone",
        "C.shape was an attribute, and must now be called",
    ]


@pytest.mark.parametrize(
    ("flags", "settings", "breaks"),
    [
        (["--mode", "-m"], {"type": click.Choice("abc"), "default": "a"}, False),
        (["--kind"], {"type": click.Choice("ab"), "default": "a"}, True),
        (["--mode"], {"type": click.Choice("a"), "default": "a"}, True),
        (["--mode"], {"type": click.Choice("ab"), "default": "b"}, True),
        (["--mode"], {"type": click.Choice("ab"), "required": True}, True),
    ],
)
def test_changes_of_a_flag(flags, settings, breaks):
    def command(*option, **keywords):
        return describe_command("c", click.Command("c", params=[click.Option(option, **keywords)]))

    pinned = command("--mode", type=click.Choice("ab"), default="a")
    assert bool(breaking_changes(pinned, command(*flags, **settings))) == breaks


def test_an_operator_written_as_the_first_manual_showed_still_runs(monkeypatch):
    from cl_delegate.graph import Node, Value
    from cl_delegate.ops import REGISTRY
    from cl_delegate.ops.element_types import EVERY_TYPE
    from cl_delegate.ops.gathering import flat_indices, indexed_axes
    from cl_delegate.ops.parts import Parts, made_of_parts, typed_like

    def gather_nd(node: Node, parts: Parts) -> Value:
        source, indices = node.operands
        leading = source.shape[: indexed_axes(indices, source.shape)]
        table = parts.reshape(source, source.size)
        return parts("NEG", parts("GATHER", table, flat_indices(parts, indices, leading)))

    operator = made_of_parts("GATHER_ND", gather_nd, inputs=2, types=EVERY_TYPE, **typed_like(0))
    monkeypatch.setitem(REGISTRY, "GATHER_ND", operator)
    builder = cld.ModelBuilder()
    picked = builder.op("GATHER_ND", builder.input((2, 3)), [[1, 2], [0, 1]])
    (found,) = cld.load(builder.build(picked)).run(np.float32([[1, 2, 3], [4, 5, 6]]))
    assert found.tolist() == [-6, -2]
