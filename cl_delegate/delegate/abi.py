"""LiteRT's C structs on 64-bit machines. They are not a stable ABI, so self_check.py tests them."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import cffi

OK, ERROR = 0, 1
# With this flag, a resize prepares the kernels again without repeating the delegation. The flag
# that requests propagated shapes stays off: LiteRT would prepare claimed custom operators, which it
# lacks.
ALLOW_DYNAMIC_TENSORS = 1
MODEL_CONSTANT, ARENA, DYNAMIC = 1, 2, 4
AFFINE, BLOCKWISE, BLOCKWISE_WITH_SHAPE = 1, 2, 4
DELEGATE_CODE = 51
# A slot for an external context that TFLite keeps for gemmlowp, and no longer uses.
_SPARE_SLOT = 1

ffi = cffi.FFI()
ffi.cdef("""
typedef struct { int size; int data[]; } IntArray;
typedef struct { int size; float data[]; } FloatArray;
typedef struct { FloatArray* scale; IntArray* zero_point; int quantized_dimension; } Affine;
// Only BLOCKWISE_WITH_SHAPE has the last field.
typedef struct {
  int scale; int zero_point; int blocksize; int quantized_dimension; IntArray* block_shape;
} Blockwise;
typedef struct { int format; int dense_size; IntArray* segments; IntArray* indices; } Dimension;
typedef struct {
  IntArray* traversal_order; IntArray* block_map; Dimension* levels; int count;
} Sparsity;
typedef struct {
  int type; void* data; IntArray* dims; float scale; int zero_point; int allocation_type;
  size_t bytes; void* allocation; const char* name; void* delegate; int buffer_handle;
  uint8_t data_is_stale; uint8_t is_variable; int quantization_type; Affine* quantization;
  Sparsity* sparsity; IntArray* dims_signature;
} Tensor;
typedef struct {
  IntArray* inputs; IntArray* outputs; IntArray* intermediates; IntArray* temporaries;
  void* user_data; void* builtin_data; const void* custom_data; int custom_data_size;
} Node;
typedef struct { int type; void* Refresh; } ExternalContext;
typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct {
  void* (*init)(Context*, const char*, size_t); void (*free)(Context*, void*);
  int (*prepare)(Context*, Node*); int (*invoke)(Context*, Node*); void* profiling_string;
  int builtin_code; const char* custom_name; int version; void* later_fields[11];
} Registration;
typedef struct {
  Delegate* delegate; IntArray* nodes; IntArray* inputs; IntArray* outputs;
} Partition;
struct Delegate {
  void* data; int (*Prepare)(Context*, Delegate*); void* buffer_hooks[3]; int64_t flags;
  void* later_fields[9];
};
struct Context {
  size_t tensors_size; int (*GetExecutionPlan)(Context*, IntArray**); Tensor* tensors; void* impl;
  int (*ResizeTensor)(Context*, Tensor*, IntArray*);
  void (*ReportError)(Context*, const char*, ...); void* AddTensors;
  int (*GetNodeAndRegistration)(Context*, int, Node**, Registration**);
  int (*ReplaceNodeSubsets)(Context*, Registration, IntArray*, Delegate*);
  int recommended_num_threads; ExternalContext* (*GetExternalContext)(Context*, int);
  void (*SetExternalContext)(Context*, int, ExternalContext*); void* unused[7];
  int (*PreviewPartitioning)(Context*, IntArray*, Partition**, int*);
};
void* malloc(size_t);
""")
_libc = ffi.dlopen("ucrtbase" if sys.platform == "win32" else None)


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def integers(array: Any) -> tuple[int, ...]:
    return tuple(ffi.unpack(ffi.cast("int*", array) + 1, array.size)) if array else ()


def text(pointer: Any) -> str:
    return str(ffi.string(pointer).decode("utf-8", "replace")) if pointer else ""


def int_array(numbers: Sequence[int]) -> Any:
    return ffi.new("IntArray*", {"size": len(numbers), "data": list(numbers)})


def malloc_int_array(numbers: Sequence[int]) -> Any:
    """Allocate an IntArray with malloc, for a LiteRT function that takes ownership of it."""
    memory = ffi.cast("int*", _libc.malloc(4 * (1 + len(numbers))))
    memory[0 : 1 + len(numbers)] = [len(numbers), *numbers]
    return ffi.cast("IntArray*", memory)


def immortal(item: Any) -> Any:
    """Keep an object alive forever: LiteRT can call back during exit, after modules are gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


def interpreter_identity(context: Any) -> int:
    """Return a number that the subgraphs of one interpreter share, and no other will ever have.

    The address of a context would not do, since a later interpreter may reuse it.
    """
    if not context.GetExternalContext(context, _SPARE_SLOT):
        mark = immortal(ffi.new("ExternalContext*", {"type": _SPARE_SLOT}))
        context.SetExternalContext(context, _SPARE_SLOT, mark)
    return address_of(context.GetExternalContext(context, _SPARE_SLOT))


def execution_plan(context: Any) -> tuple[int, ...]:
    plan = ffi.new("IntArray**")
    _require_ok(context.GetExecutionPlan(context, plan), "list the nodes")
    return integers(plan[0])


def node_and_registration(context: Any, index: int) -> tuple[Any, Any]:
    node, registration = ffi.new("Node**"), ffi.new("Registration**")
    _require_ok(context.GetNodeAndRegistration(context, index, node, registration), "find a node")
    return node[0], registration[0]


def preview_partitions(context: Any, nodes: Sequence[int]) -> list[tuple[int, ...]]:
    partitions, count = ffi.new("Partition**"), ffi.new("int*")
    status = context.PreviewPartitioning(context, int_array(nodes), partitions, count)
    _require_ok(status, "partition the graph")
    return [integers(partitions[0][i].nodes) for i in range(count[0])]


def resize(context: Any, index: int, shape: Sequence[int]) -> None:
    status = context.ResizeTensor(context, context.tensors + index, malloc_int_array(shape))
    _require_ok(status, f"resize tensor {index}")


def _require_ok(status: int, action: str) -> None:
    if status != OK:
        raise RuntimeError(f"LiteRT could not {action}")
