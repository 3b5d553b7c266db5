// Intel's matrix unit on any device, for tests. The built-in functions follow the specification of
// cl_intel_subgroup_matrix_multiply_accumulate, and know nothing of the unit's record.
//
// Component m of a is the lane's part of row m: 32 bits in a sub-group of 8, and 16 in one of 16.
// The parts follow each other in the order of the lanes. b is the lane's column.

#include "matmul/emulated_lanes.cl"

#define A_BITS (256 / SUB_GROUP_SIZE)
// The bits of row m of a, from its bit `first` on.
#define A_FROM(m, first) (REGISTER((first) / A_BITS, m) >> (first) % A_BITS)

INLINE float8 emulate_halves(ARGS, const int8 a, const int8 b, const float8 sum,
                             __local float4* scratch) {
  float sums[8];
  vstore8(sum, 0, sums);
  publish_registers(PASS_ARGS, as_uint8(a), scratch);
#pragma unroll 1
  for (int k = 0; k < 16; ++k) {
    const float own = half_in(PASS_ARGS, word_in(PASS_ARGS, as_uint8(b), k / 2), k % 2);
    for (int m = 0; m < 8; ++m) sums[m] += half_in(PASS_ARGS, A_FROM(m, 16 * k), 0) * own;
  }
  return vload8(0, sums);
}

INLINE int8 emulate_bytes(ARGS, const int8 a, const uint8 b, const bool is_b_signed, const int8 sum,
                          __local float4* scratch) {
  int sums[8];
  vstore8(sum, 0, sums);
  publish_registers(PASS_ARGS, as_uint8(a), scratch);
#pragma unroll 1
  for (int k = 0; k < 32; ++k) {
    const int own = byte_in(PASS_ARGS, word_in(PASS_ARGS, b, k / 4), k % 4, is_b_signed);
    for (int m = 0; m < 8; ++m) sums[m] += byte_in(PASS_ARGS, A_FROM(m, 8 * k), 0, true) * own;
  }
  return vload8(0, sums);
}

#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, sum) \
  emulate_halves(PASS_ARGS, convert_int8(a), b, sum, scratch)
#define intel_sub_group_i8_i8_matrix_mad_k32(a, b, sum) \
  emulate_bytes(PASS_ARGS, convert_int8(a), as_uint8(b), true, sum, scratch)
#define intel_sub_group_i8_u8_matrix_mad_k32(a, b, sum) \
  emulate_bytes(PASS_ARGS, convert_int8(a), b, false, sum, scratch)
#undef intel_sub_group_shuffle_xor
#define intel_sub_group_shuffle_xor(value, mask) \
  as_float(word_of_lane(PASS_ARGS, as_uint(value), UNIT_LANE ^ (mask), scratch))

#include "intel/matrix_unit.cl"
