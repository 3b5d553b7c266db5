"""Runs LiteRT (TFLite) models on any GPU, through OpenCL.

The public interface is what `__all__` names, here and in `cl_delegate.cl`.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from cl_delegate import cl
    from cl_delegate.delegate.gpu_delegate import GpuDelegate
    from cl_delegate.delegate.interpreter import Interpreter
    from cl_delegate.delegate.report import DelegatedNode, DelegateReport
    from cl_delegate.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
    from cl_delegate.graph import Quantization
    from cl_delegate.ops.custom import register_operator
    from cl_delegate.options import Options, TensorStorageType
    from cl_delegate.plan.summary import Plan, PlannedOperation
    from cl_delegate.runtime.batch_predictor import BatchPredictor
    from cl_delegate.runtime.eager.functions import (
        abs,
        add,
        argmax,
        argmin,
        average_pool2d,
        bitwise_and,
        bitwise_not,
        bitwise_or,
        bitwise_xor,
        cast,
        concatenate,
        conv2d,
        depthwise_conv2d,
        divide,
        equal,
        exp,
        gelu,
        greater,
        greater_equal,
        hard_swish,
        leaky_relu,
        left_shift,
        less,
        less_equal,
        log,
        matmul,
        max,
        max_pool2d,
        maximum,
        mean,
        min,
        minimum,
        multiply,
        negative,
        not_equal,
        pad,
        power,
        prod,
        relu,
        relu6,
        reshape,
        resize,
        reverse_channels,
        right_shift,
        round,
        sigmoid,
        softmax,
        sqrt,
        subtract,
        sum,
        tanh,
        transpose,
        where,
    )
    from cl_delegate.runtime.gpu_data import GpuData, TensorRef
    from cl_delegate.runtime.inputs import TensorInfo
    from cl_delegate.runtime.loading import load
    from cl_delegate.runtime.model import Model
    from cl_delegate.runtime.tensor import Tensor, set_host_threshold, synchronize, tensor
    from cl_delegate.tflite.builder import ModelBuilder

__all__ = [
    "BatchPredictor",
    "DelegateReport",
    "DelegatedNode",
    "DeviceError",
    "Error",
    "GpuData",
    "GpuDelegate",
    "InputError",
    "Interpreter",
    "Model",
    "ModelBuilder",
    "ModelError",
    "Options",
    "Plan",
    "PlannedOperation",
    "Quantization",
    "Tensor",
    "TensorInfo",
    "TensorRef",
    "TensorStorageType",
    "UnsupportedError",
    "abs",
    "add",
    "argmax",
    "argmin",
    "average_pool2d",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "cl",
    "concatenate",
    "conv2d",
    "depthwise_conv2d",
    "divide",
    "equal",
    "exp",
    "gelu",
    "greater",
    "greater_equal",
    "hard_swish",
    "leaky_relu",
    "left_shift",
    "less",
    "less_equal",
    "load",
    "log",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "negative",
    "not_equal",
    "pad",
    "power",
    "prod",
    "register_operator",
    "relu",
    "relu6",
    "reshape",
    "resize",
    "reverse_channels",
    "right_shift",
    "round",
    "set_host_threshold",
    "sigmoid",
    "softmax",
    "sqrt",
    "subtract",
    "sum",
    "synchronize",
    "tanh",
    "tensor",
    "transpose",
    "where",
]

# Where the names are, in the order of search. Each module is imported at the first use of a name
# that those before it lack, so that importing the package loads no OpenCL library.
_HOMES = (
    "errors",
    "options",
    "runtime.loading",
    "graph",
    "plan.summary",
    "runtime.model",
    "runtime.tensor",
    "runtime.gpu_data",
    "runtime.eager.functions",
    "runtime.batch_predictor",
    "ops.custom",
    "tflite.builder",
    "delegate.interpreter",
    "delegate.gpu_delegate",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "cl":
            return importlib.import_module("cl_delegate.cl")
        for home in _HOMES if name in __all__ else ():
            members = vars(importlib.import_module(f"cl_delegate.{home}"))
            if name in members:
                return globals().setdefault(name, members[name])
        raise AttributeError(f"module 'cl_delegate' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
