"""What holds for every operator."""

import csv
import dataclasses
import random

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.diagnostics import quantized_samples, stateful_samples
from cl_delegate.diagnostics.samples import sample_graph
from cl_delegate.graph import Graph, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.element_types import EVERY_TYPE
from cl_delegate.tflite.option_table import BUILTIN_ROWS
from cl_delegate.tflite.schema import BUILTIN_OPERATORS
from tests.support import is_full

PUBLIC = [name for name, operator in REGISTRY.items() if not operator.internal]
ODD_NUMBERS = [0, 0, 1, 1, -1, 2, 3, -2, 5, 7, 2**31 - 1, -(2**31)]


def test_there_are_enough_builtins():
    builtins = [name for name in PUBLIC if not REGISTRY[name].custom]
    assert set(builtins) <= set(BUILTIN_OPERATORS)
    assert len(builtins) >= 150


def test_all_that_a_gpu_delegate_takes_is_there(shared):
    with (shared / "design" / "operators.csv").open() as file:
        rows = list(csv.DictReader(file))
    wanted = {row["operator"] for row in rows if "yes" in (row["tflite_gpu"], row["ml_drift"])}
    assert len(wanted) > 100
    assert wanted | {"TFLite_Detection_PostProcess"} <= set(PUBLIC)


def odd_value(value, chance):
    shape, dtype, data = list(value.shape), value.dtype, value.data
    change = chance.choice(["size", "size", "rank", "type", *["data"] * 4 * (data is not None)])
    if change == "size" and shape:
        shape[chance.randrange(len(shape))] = chance.choice([0, 0, 1, 3])
    elif change == "rank":
        shape = chance.choice([shape[1:], [1, *shape][:6], []])
    elif change == "type":
        dtype = np.dtype(chance.choice(EVERY_TYPE))
    if data is not None:
        data = np.resize(data, shape).astype(dtype)
        if change == "data" and data.size:
            data.flat[chance.randrange(data.size)] = np.array(chance.choice(ODD_NUMBERS)).astype(
                dtype
            )
    return Value(value.name, tuple(shape), dtype, data)


def odd_options(node, chance):
    field = chance.choice([f for f in BUILTIN_ROWS[node.op].fields if f.kind != "unused"])
    old = getattr(node.options, field.name)
    if field.members:
        new = chance.choice(field.members)
    elif field.kind == "?":
        new = not old
    elif isinstance(old, tuple):
        new = list(old) + [0] * (not old or chance.random() < 0.3)
        new[chance.randrange(len(new))] = chance.choice(
            ODD_NUMBERS + [2**62] * (field.kind == "longs")
        )
        new = tuple(new[chance.random() < 0.2 :])
    else:
        new = chance.choice(ODD_NUMBERS + [np.nan, np.inf, 1e-45] * (field.kind == "f"))
    return dataclasses.replace(node.options, **{field.name: new})


def damaged(name, seed):
    chance, (node,) = random.Random(seed), sample_graph(name).nodes
    for _ in range(chance.randint(1, 2)):
        if name in BUILTIN_ROWS and chance.random() < 0.4:
            node.options = odd_options(node, chance)
        else:
            values = node.outputs if chance.random() < 0.1 else node.inputs
            position = chance.randrange(len(values))
            values[position] = odd_value(values[position], chance)
    inputs = dict.fromkeys(value for value in node.operands if value.data is None)
    return Graph([node], list(inputs), node.outputs)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in PUBLIC
        if name not in quantized_samples.GRAPHS | stateful_samples.GRAPHS
        and not REGISTRY[name].expand
    ],
)
def test_a_damaged_node_is_planned_or_refused_by_name(environment, name):
    """Any other exception would be a traceback for whoever loads such a file."""
    for seed in range(300 if is_full() else 25):
        graph = damaged(name, seed)
        shapes = [value.shape for value in graph.inputs]
        try:
            compile_graph(graph, shapes, environment, cld.Options(use_tuning=False))
        except (cld.ModelError, cld.UnsupportedError) as error:
            assert name in str(error), graph.nodes
        except cld.DeviceError as error:
            assert "cannot hold" in str(error), graph.nodes
