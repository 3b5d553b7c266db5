// AMD's matrix unit (WMMA), in waves of 32. An instruction adds a (16 x 16) * b (16 x 16) to a sum.
// Lanes i and i + 16 hold line i of a, and column i of b and of the sum. On RDNA 3 both have the
// whole depth, and on RDNA 4 each has half of it.
//
// The weights are a and the inputs are b, so that a lane gets the output channels of its own row.
// The record orders the weights so that those are two whole slices.

#include "lib/native_half.cl"

#if LANE_INPUTS == 4
#define HALF_WORDS uint8
#define BYTE_WORDS uint4
#define FOR_SLICES(slice) slice(0), slice(1), slice(2), slice(3)
#else
#define HALF_WORDS uint4
#define BYTE_WORDS uint2
#define FOR_SLICES(slice) slice(0), slice(1)
#endif

// The compiler may abort on an instruction of another generation, instead of refusing it.
#ifndef WMMA_HALVES
#if LANE_INPUTS == 4 && defined(__GFX11__)
#define WMMA_HALVES(a, b, sum) \
  __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(a), as_half16(b), sum)
#define WMMA_BYTES(a, is_b_signed, b, sum) \
  __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, as_int4(a), is_b_signed, as_int4(b), sum, false)
#elif LANE_INPUTS == 2 && (defined(__gfx1200__) || defined(__gfx1201__))
#define WMMA_HALVES(a, b, sum) \
  __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8(a), as_half8(b), sum)
#define WMMA_BYTES(a, is_b_signed, b, sum)                                                         \
  __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, as_int2(a), is_b_signed, as_int2(b), sum, \
                                                   false)
#else
#error "the GPU lacks this matrix unit"
#endif
#define WORD_OF_LANE(word, lane) __builtin_amdgcn_ds_bpermute(4 * (lane), word)
#endif

#if INTEGERS
INLINE uint pack_bytes(ARGS, const int4 v) { return as_uint(convert_char4(v)); }
#define INPUT_WORDS(j) pack_bytes(PASS_ARGS, inputs[j])
#define WEIGHT_WORDS(j) fragment[j]
#else
#define INPUT_WORDS(j) inputs[j]
#define WEIGHT_WORDS(j) fragment[2 * (j)], fragment[2 * (j) + 1]
#endif

INLINE void multiply_tile(ARGS, const UNIT_INPUT* inputs, const uint* fragment,
                          args.dst::type* sums, __local float4* scratch) {
#if INTEGERS
  const BYTE_WORDS a = (BYTE_WORDS)(FOR_SLICES(WEIGHT_WORDS));
  const BYTE_WORDS b = (BYTE_WORDS)(FOR_SLICES(INPUT_WORDS));
  const int8 sum = WMMA_BYTES(a, !UNSIGNED_INPUT, b, (int8)(sums[0], sums[1]));
#else
  const HALF_WORDS a = (HALF_WORDS)(FOR_SLICES(WEIGHT_WORDS));
  const HALF_WORDS b = (HALF_WORDS)(FOR_SLICES(INPUT_WORDS));
  const float8 sum = WMMA_HALVES(a, b, (float8)(sums[0], sums[1]));
#endif
  sums[0] = sum.lo;
  sums[1] = sum.hi;
}

INLINE float exchange_lanes(ARGS, const float value, const int mask, __local float4* scratch) {
  return as_float(WORD_OF_LANE(as_int(value), UNIT_LANE ^ mask));
}
