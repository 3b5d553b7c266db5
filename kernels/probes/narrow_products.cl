// The known-answer test of half arithmetic, or of dot products. Each work item multiplies a slice
// by a block of weights, and the test fails unless the device's own instructions do that.

#if HALF_SUMS
#ifndef NATIVE_HALF
#error "the compiler has no half arithmetic"
#endif
#elif defined(PLAIN_DOT_PRODUCTS)
#error "the compiler has no dot products"
#endif

INLINE void run_probe(ARGS, const __global uint* given, __global uint* found,
                      __local float4* scratch) {
#if HALF_SUMS
  uint2 operands[5];
  for (int i = 0; i < 5; ++i) operands[i] = pack_half4(as_float4(vload4(5 * LANE + i, given)));
  float4 sums[1] = {(float4)(1.0f)};
  DECLARE_RUN(1);
  run[0] = multiply_halves(PASS_ARGS, run[0], operands[0], operands + 1, 4);
  END_RUN_AFTER(0, 1, 1, sums, 1);
  vstore4(as_uint4(convert_int4(sums[0])), LANE, found);
#else
  uint operands[5];
  for (int i = 0; i < 5; ++i) operands[i] = given[5 * LANE + i];
  vstore4(as_uint4(multiply_bytes(PASS_ARGS, (int4)(1), operands[0], operands + 1)), LANE, found);
#endif
}
