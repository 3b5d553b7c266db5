"""Builds nodes that read and assign resource variables."""

import numpy as np

import cl_delegate as cld

SHAPE = (2, 3)


def read(builder, handle=None, shape=SHAPE):
    handle = handle or builder.op("VAR_HANDLE", shared_name="total")
    return builder.op("READ_VARIABLE", handle, result_shape=shape)


def assign(builder, value, handle=None):
    builder.op("ASSIGN_VARIABLE", handle or builder.op("VAR_HANDLE", shared_name="total"), value)


def initialized(shape=SHAPE):
    builder = cld.ModelBuilder()
    start = builder.subgraph()
    assign(start, np.ones(shape, np.float32))
    builder.op("CALL_ONCE", init_subgraph_index=start.finish([]))
    return builder
