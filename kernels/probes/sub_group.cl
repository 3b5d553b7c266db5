// The known-answer test of shuffles. Each work item lists the lanes that it reaches by every mask,
// and then the last member of its team of every size.

INLINE void run_probe(ARGS, const __global uint* given, __global uint* found,
                      __local float4* scratch) {
  const float own = as_float(given[LANE]);
  __global uint* next = found + LANE;
#pragma unroll
  for (int mask = 1; mask < SHUFFLE_WIDTH; mask *= 2, next += 2 * GROUP_SIZE) {
    float other, last;
    EXCHANGE(other, own, mask, SHUFFLE_SPACE);
    FROM_TEAM(last, own, 2 * mask, 2 * mask - 1, SHUFFLE_SPACE);
    next[0] = as_uint(other);
    next[GROUP_SIZE] = as_uint(last);
  }
}
