// Packed weights, as vectors of the type that is summed. NARROW_WEIGHTS are integers that share a
// zero point: bytes, or with NIBBLE_WEIGHTS two to a byte, the first in the low half.

#define SIXTEEN args.dst::scalar_type##16

#if NARROW_WEIGHTS
// PoCL warns of calls with vectors that are wider than its registers, though it inlines them all.
#ifdef __has_warning
#if __has_warning("-Wpsabi")
#pragma clang diagnostic ignored "-Wpsabi"
#endif
#endif
#define STORED(type, index) ((const __global type*)args.weights.GetPtr())[index]
#if NIBBLE_WEIGHTS
INLINE int8 nibbles(ARGS, const uint bits) {
  return as_int8((uint8)(bits) << (uint8)(28, 24, 20, 16, 12, 8, 4, 0)) >> 28;
}
INLINE int16 sixteen_nibbles(ARGS, const uint2 bits) {
  return (int16)(nibbles(PASS_ARGS, bits.x), nibbles(PASS_ARGS, bits.y));
}
#define INTEGERS_4(index) nibbles(PASS_ARGS, STORED(ushort, index)).lo
#define INTEGERS_8(index) nibbles(PASS_ARGS, STORED(uint, index))
#define INTEGERS_16(index) sixteen_nibbles(PASS_ARGS, STORED(uint2, index))
#else
#define INTEGERS_4(index) convert_int4(STORED(char4, index))
#define INTEGERS_8(index) convert_int8(STORED(char8, index))
#define INTEGERS_16(index) convert_int16(STORED(char16, index))
#endif
// Vector number `index` of those with n lanes.
#define READ_WEIGHTS(n, index) \
  convert_##args.dst::scalar_type##n(INTEGERS_##n(index) - args.weights_zero_point)
#endif
