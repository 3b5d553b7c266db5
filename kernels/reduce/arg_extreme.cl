// The first index of the LARGEST, or else smallest, element along an axis of `count` elements that
// lie `step` apart. A reduction group of interleaved work items computes one slice.

#define GROUPS (GROUP_SIZE / REDUCE_LANES)
#define KEY args.src::scalar_type

INLINE bool beats(ARGS, const KEY a, const KEY b) {
#if FLOATS
  return (LARGEST ? a > b : a < b) | (isnan(b) & !isnan(a));
#else
  return LARGEST ? a > b : a < b;
#endif
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUPS + MOD(LANE, GROUPS), s = MOD(item, args.dst.Slices());
  const int any_row = DIV(item, args.dst.Slices()), row = min(any_row, args.dst.Rows() - 1);
  const int member = DIV(LANE, GROUPS), count = any_row == row ? args.count : 0;
  int first[4], found[4];
  KEY best[4];
#pragma unroll
  for (int o = 0; o < 4; ++o) {
    const int output = row * args.dst.Channels() + min(4 * s + o, args.dst.Channels() - 1);
    first[o] = DIV(output, args.step) * args.count * args.step + MOD(output, args.step);
    found[o] = min(member, args.count - 1);
    best[o] = args.src.ReadFlat(first[o] + found[o] * args.step);
  }
#pragma unroll 2
  for (int index = member + REDUCE_LANES; index < count; index += REDUCE_LANES) {
#pragma unroll
    for (int o = 0; o < 4; ++o) {
      const KEY value = args.src.ReadFlat(first[o] + index * args.step);
      const bool wins = beats(PASS_ARGS, value, best[o]);
      best[o] = wins ? value : best[o];
      found[o] = wins ? index : found[o];
    }
  }
  int4 result = (int4)(found[0], found[1], found[2], found[3]);
#if COOPERATIVE
  __local KEY* keys = (__local KEY*)scratch;
  __local int* indices = (__local int*)(keys + 4 * GROUP_SIZE);
#pragma unroll
  for (int o = 0; o < 4; ++o) {
    keys[o * GROUP_SIZE + LANE] = best[o];
    indices[o * GROUP_SIZE + LANE] = found[o];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int apart = GROUP_SIZE / 2; apart >= GROUPS; apart /= 2) {
    for (int own = LANE; LANE < apart && own < 4 * GROUP_SIZE; own += GROUP_SIZE) {
      const KEY a = keys[own], b = keys[own + apart];
      const int i = indices[own], j = indices[own + apart];
      if (j < i ? !beats(PASS_ARGS, a, b) : beats(PASS_ARGS, b, a)) {
        keys[own] = b;
        indices[own] = j;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  result = (int4)(indices[LANE], indices[GROUP_SIZE + LANE], indices[2 * GROUP_SIZE + LANE],
                  indices[3 * GROUP_SIZE + LANE]);
#endif
  if (member == 0 && any_row == row)
    args.dst.WriteRow((args.dst::type)(result.x, result.y, result.z, result.w), row, s);
}
