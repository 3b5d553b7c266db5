"""The sets of element types that operators accept. The first type of a set is its default."""

FLOATS = ("float32", "float16")
INDICES = ("int32", "int64")
# Kernels compute these as int or long.
SIGNED_INTEGERS = (*INDICES, "int16", "int8")
SUMMABLE = (*FLOATS, *SIGNED_INTEGERS, "uint8", "uint16")
INTEGERS = (*SIGNED_INTEGERS, "uint8", "uint16", "uint32", "uint64")
REAL = (*FLOATS, *INTEGERS)
EVERY_TYPE = (*REAL, "bool", "complex64")
