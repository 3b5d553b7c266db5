// The tile multiply in half arithmetic. Operands are the bits of four halves. Products are summed
// in half over a run of at most RUN_SLICES slices of the depth, which then joins a float total.

#include "lib/native_half.cl"

#ifdef NATIVE_HALF
#define HALVES half4
#define ROUNDED(v) (v)

INLINE half4 as_halves(ARGS, const uint2 words) {
  union { uint2 words; half4 halves; } slice;
  slice.words = words;
  return slice.halves;
}
#else  // Floats that are rounded after every step let any device test these kernels.
#define HALVES float4
#define ROUNDED(v) round_to_half(v)

INLINE float4 as_halves(ARGS, const uint2 words) {
  const uint4 bits = words.xxyy >> (uint4)(0, 16, 0, 16), magnitude = (bits & 0x7fffu) << 13;
  const uint4 finite = as_uint4(as_float4(magnitude) * 0x1p112f);
  return as_float4((magnitude >= 0x0f800000u ? magnitude | 0x7f800000u : finite) |
                   (bits & 0x8000u) << 16);
}
#endif

// Leave out the input channels from `count` on, whose weights may be infinite.
INLINE HALVES multiply_halves(ARGS, HALVES sum, const uint2 input, const uint2* weights,
                              const int count) {
  const HALVES slice = as_halves(PASS_ARGS, input);
  if (count > 0) sum = ROUNDED(sum + slice.xxxx * as_halves(PASS_ARGS, weights[0]));
  if (count > 1) sum = ROUNDED(sum + slice.yyyy * as_halves(PASS_ARGS, weights[1]));
  if (count > 2) sum = ROUNDED(sum + slice.zzzz * as_halves(PASS_ARGS, weights[2]));
  if (count > 3) sum = ROUNDED(sum + slice.wwww * as_halves(PASS_ARGS, weights[3]));
  return sum;
}

#define DECLARE_RUN(count) \
  HALVES run[count];       \
  _Pragma("unroll") for (int n = 0; n < (count); ++n) run[n] = as_halves(PASS_ARGS, (uint2)(0))

// Add the run to the totals if it ends with this turn, of `turns` that take `slices` slices each.
#define END_RUN_AFTER(turn, turns, slices, sums, count)                                      \
  if (MOD((turn) + 1, RUN_SLICES / (slices)) == 0 || (turn) + 1 == (turns)) {                \
    _Pragma("unroll") for (int n = 0; n < (count); ++n) {                                    \
      sums[n] += (float4)((float)run[n].x, (float)run[n].y, (float)run[n].z, (float)run[n].w); \
      run[n] = as_halves(PASS_ARGS, (uint2)(0));                                             \
    }                                                                                        \
  }
