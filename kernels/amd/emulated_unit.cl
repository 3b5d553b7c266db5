// AMD's matrix unit on any device, for tests. The instructions follow the register layouts that
// AMD's Matrix Instruction Calculator gives for waves of 32, and know nothing of the unit's record.

#include "matmul/emulated_lanes.cl"

// Element k of line i of a lies in lane i + 16 * UPPER(k) and in register WORD(k), as does that of
// column i of b. Register r of the sum belongs to line SUM_LINE(r), and to column lane % 16.
#if LANE_INPUTS == 4  // RDNA 3 has each operand in both halves of the wave.
#define HALF_UPPER(k) (UNIT_LANE / 16)
#define HALF_WORD(k) ((k) / 2)
#define BYTE_UPPER(k) (UNIT_LANE / 16)
#define BYTE_WORD(k) ((k) / 4)
#define SUM_LINE(r) (2 * (r) + UNIT_LANE / 16)
#define ALL_HALVES(words) (words)
#define ALL_BYTES(words) (uint8)(words, (uint4)(0))
#else
#define HALF_UPPER(k) ((k) / 4 % 2)
#define HALF_WORD(k) ((k) / 8 * 2 + (k) / 2 % 2)
#define BYTE_UPPER(k) ((k) / 8)
#define BYTE_WORD(k) ((k) / 4 % 2)
#define SUM_LINE(r) (UNIT_LANE / 16 * 8 + (r))
#define ALL_HALVES(words) (uint8)(words, (uint4)(0))
#define ALL_BYTES(words) (uint8)(words, (uint2)(0), (uint4)(0))
#endif
#define HALF_AT(i, k) half_in(PASS_ARGS, REGISTER((i) + 16 * HALF_UPPER(k), HALF_WORD(k)), (k) % 2)
#define BYTE_AT(i, k, is_signed) \
  byte_in(PASS_ARGS, REGISTER((i) + 16 * BYTE_UPPER(k), BYTE_WORD(k)), (k) % 4, is_signed)

INLINE float8 emulate_halves(ARGS, const uint8 a, const uint8 b, const float8 sum,
                             __local float4* scratch) {
  float column[16], sums[8];
  vstore8(sum, 0, sums);
  publish_registers(PASS_ARGS, b, scratch);
  for (int k = 0; k < 16; ++k) column[k] = HALF_AT(UNIT_LANE % 16, k);
  publish_registers(PASS_ARGS, a, scratch);
#pragma unroll 1
  for (int k = 0; k < 16; ++k) {
    for (int r = 0; r < 8; ++r) sums[r] += HALF_AT(SUM_LINE(r), k) * column[k];
  }
  return vload8(0, sums);
}

INLINE int8 emulate_bytes(ARGS, const uint8 a, const bool is_b_signed, const uint8 b,
                          const int8 sum, __local float4* scratch) {
  int column[16], sums[8];
  vstore8(sum, 0, sums);
  publish_registers(PASS_ARGS, b, scratch);
  for (int k = 0; k < 16; ++k) column[k] = BYTE_AT(UNIT_LANE % 16, k, is_b_signed);
  publish_registers(PASS_ARGS, a, scratch);
#pragma unroll 1
  for (int k = 0; k < 16; ++k) {
    for (int r = 0; r < 8; ++r) sums[r] += BYTE_AT(SUM_LINE(r), k, true) * column[k];
  }
  return vload8(0, sums);
}

#define WMMA_HALVES(a, b, sum) emulate_halves(PASS_ARGS, ALL_HALVES(a), ALL_HALVES(b), sum, scratch)
#define WMMA_BYTES(a, is_b_signed, b, sum) \
  emulate_bytes(PASS_ARGS, ALL_BYTES(a), is_b_signed, ALL_BYTES(b), sum, scratch)
#define WORD_OF_LANE(word, lane) word_of_lane(PASS_ARGS, as_uint(word), lane, scratch)

#include "amd/matrix_unit.cl"
