// The known-answer test of a matrix unit. Each sub-group adds the product of a tile of inputs and
// one of packed weights to its own number. A wrong exchange between lanes spoils the result.

INLINE void run_probe(ARGS, const __global uint* given, __global uint* found,
                      __local float4* scratch) {
  UNIT_INPUT inputs[LANE_ROWS * LANE_INPUTS];
  uint fragment[FRAGMENT_WORDS];
  args.dst::type sums[LANE_ROWS * LANE_RESULTS];
  for (int n = 0; n < LANE_ROWS * LANE_INPUTS; ++n) {
    const int4 slice =
        as_int4(vload4(4 * OWN_ROW(n / LANE_INPUTS) + OWN_INPUT(n % LANE_INPUTS), given));
#if INTEGERS
    inputs[n] = slice;
#else
    inputs[n] = pack_half4(convert_float4(slice));
#endif
  }
  for (int i = 0; i < FRAGMENT_WORDS; ++i)
    fragment[i] = given[256 + UNIT_LANE * FRAGMENT_WORDS + i];
  for (int n = 0; n < LANE_ROWS * LANE_RESULTS; ++n) sums[n] = (args.dst::type)(SUB_GROUP);
  multiply_tile(PASS_ARGS, inputs, fragment, sums, scratch);

  int error = 0;
#pragma unroll
  for (int mask = 1; mask < SUB_GROUP_SIZE; mask *= 2)
    error |= (int)exchange_lanes(PASS_ARGS, (float)LANE, mask, scratch) ^ LANE ^ mask;
  for (int n = 0; n < LANE_ROWS * LANE_RESULTS; ++n) {
    const int slice = 4 * OWN_ROW(n / LANE_RESULTS) + OWN_RESULT(n % LANE_RESULTS);
    vstore4(as_uint4(convert_int4(sums[n]) + error), 64 * SUB_GROUP + slice, found);
  }
}
