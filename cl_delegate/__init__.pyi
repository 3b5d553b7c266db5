# The package's public names. Type checkers read this file, and so does __init__.py at run time.
# isort: skip_file

from . import cl as cl
from .delegate.gpu_delegate import GpuDelegate as GpuDelegate
from .delegate.op_resolver import OpResolverType as OpResolverType
from .delegate.plugin.library import plugin_path as plugin_path
from .delegate.report import DelegatedNode as DelegatedNode, DelegateReport as DelegateReport
from .delegate.standalone.compiled_model import CompiledModel as CompiledModel
from .delegate.standalone.delegates import load_delegate as load_delegate
from .delegate.standalone.interpreter import Interpreter as Interpreter
from .delegate.standalone.tensor_buffer import TensorBuffer as TensorBuffer
from .errors import (
    DeviceError as DeviceError,
    Error as Error,
    InputError as InputError,
    ModelError as ModelError,
    UnsupportedError as UnsupportedError,
)
from .graph import Quantization as Quantization
from .language.generation import Generation as Generation, Token as Token
from .language.model import Chat as Chat, LanguageModel as LanguageModel
from .ops.custom import register_operator as register_operator
from .options import Options as Options, TensorStorageType as TensorStorageType
from .patch.installation import patch_litert as patch_litert
from .plan.summary import Plan as Plan, PlannedOperation as PlannedOperation
from .runtime.batch_predictor import BatchPredictor as BatchPredictor
from .runtime.eager.functions import (
    abs as abs,
    add as add,
    argmax as argmax,
    argmin as argmin,
    average_pool2d as average_pool2d,
    bitwise_and as bitwise_and,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    cast as cast,
    concatenate as concatenate,
    conv2d as conv2d,
    depthwise_conv2d as depthwise_conv2d,
    divide as divide,
    equal as equal,
    exp as exp,
    gelu as gelu,
    greater as greater,
    greater_equal as greater_equal,
    hard_swish as hard_swish,
    leaky_relu as leaky_relu,
    left_shift as left_shift,
    less as less,
    less_equal as less_equal,
    log as log,
    matmul as matmul,
    max as max,
    max_pool2d as max_pool2d,
    maximum as maximum,
    mean as mean,
    min as min,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    pad as pad,
    power as power,
    prod as prod,
    relu as relu,
    relu6 as relu6,
    reshape as reshape,
    resize as resize,
    reverse_channels as reverse_channels,
    right_shift as right_shift,
    round as round,
    sigmoid as sigmoid,
    softmax as softmax,
    sqrt as sqrt,
    subtract as subtract,
    sum as sum,
    tanh as tanh,
    transpose as transpose,
    where as where,
)
from .runtime.gpu_data import GpuData as GpuData, TensorRef as TensorRef
from .runtime.images.preprocessor import ImagePreprocessor as ImagePreprocessor
from .runtime.inputs import TensorInfo as TensorInfo
from .runtime.loading import load as load
from .runtime.model import Model as Model
from .runtime.tensor import (
    Tensor as Tensor,
    set_host_threshold as set_host_threshold,
    synchronize as synchronize,
    tensor as tensor,
)
from .tflite.builder import ModelBuilder as ModelBuilder
from .tflite.metadata import Metadata as Metadata, TensorMetadata as TensorMetadata

__version__: str
