// Intel's matrix unit (DPAS), through cl_intel_subgroup_matrix_multiply_accumulate. An instruction
// adds a (8 x depth) * b (depth x lanes) to a sum of 8 x lanes. Each lane holds a column of b and
// of the sum, and the lanes divide the depth of a among them.
//
// The weights are a and the inputs are b, so that a lane gets the output channels of its own row.
// Bytes have a depth of 32, which is twice a step. Each is widened to the 16 bits of a half, and
// the weights' upper bytes are zero.

#include "lib/native_half.cl"

#if SUB_GROUP_SIZE == 8
#define EIGHT_LINES(words) \
  as_int8((uint8)((words)[0], (words)[1], (words)[2], (words)[3], (words)[4], (words)[5], \
                  (words)[6], (words)[7]))
#define EIGHT_BYTE_LINES(words) \
  as_int8(convert_ushort16(as_uchar16((uint4)((words)[0], (words)[1], (words)[2], (words)[3]))))
#else
#define EIGHT_LINES(words) as_short8((uint4)((words)[0], (words)[1], (words)[2], (words)[3]))
#define EIGHT_BYTE_LINES(words) convert_short8(as_uchar8((uint2)((words)[0], (words)[1])))
#endif

#if INTEGERS
INLINE uint pack_bytes(ARGS, const int4 v) { return as_uint(convert_char4(v)); }
#endif

// Adds one step to eight output channels of a row.
INLINE void multiply_row(ARGS, const UNIT_INPUT* row, const uint* weights, args.dst::type* sums,
                         __local float4* scratch) {
#if INTEGERS
  const short16 b = convert_short16((int16)(row[0], row[1], row[2], row[3]));
#if UNSIGNED_INPUT
  const int8 sum = intel_sub_group_i8_u8_matrix_mad_k32(EIGHT_BYTE_LINES(weights), as_uint8(b),
                                                        (int8)(sums[0], sums[1]));
#else
  const int8 sum = intel_sub_group_i8_i8_matrix_mad_k32(EIGHT_BYTE_LINES(weights), as_int8(b),
                                                        (int8)(sums[0], sums[1]));
#endif
#else
  const int8 b = as_int8((uint8)(row[0], row[1], row[2], row[3]));
  const float8 sum =
      intel_sub_group_f16_f16_matrix_mad_k16(EIGHT_LINES(weights), b, (float8)(sums[0], sums[1]));
#endif
  sums[0] = sum.lo;
  sums[1] = sum.hi;
}

INLINE void multiply_tile(ARGS, const UNIT_INPUT* inputs, const uint* fragment,
                          args.dst::type* sums, __local float4* scratch) {
#pragma unroll
  for (int i = 0; i < 2 * LANE_ROWS; ++i) {
    multiply_row(PASS_ARGS, inputs + i / 2 * 4, fragment + i % 2 * (FRAGMENT_WORDS / 2),
                 sums + 2 * i, scratch);
  }
}

INLINE float exchange_lanes(ARGS, const float value, const int mask, __local float4* scratch) {
  return intel_sub_group_shuffle_xor(value, (uint)mask);
}
