// A work group is split into REDUCE_GROUPS reduction groups of REDUCE_LANES work items, each
// of which computes one result. The groups are interleaved, so neighbouring work items belong to
// neighbouring reduction groups.

#define REDUCE_GROUPS (GROUP_SIZE / REDUCE_LANES)
#define REDUCE_GROUP MOD(LANE, REDUCE_GROUPS)
#define REDUCE_LANE DIV(LANE, REDUCE_GROUPS)
#define LEADERS (REDUCE_LANES < 8 ? REDUCE_LANES : 8)

#include "lib/combine.cl"

#if INTEGERS
// Scratch is not aligned for a long4.
#define SHARE(value, i) vstore4(value, i, (__local args.dst::scalar_type*)scratch)
#define SHARED(i) vload4(i, (__local args.dst::scalar_type*)scratch)
#else
#define SHARE(value, i) scratch[i] = value
#define SHARED(i) scratch[i]
#endif

// Combine `value` over a reduction group, and return the result to all its lanes. This needs 2 *
// GROUP_SIZE vectors of scratch. With SHUFFLES, which are for floats, two calls need a barrier
// between them unless exactly one is a SUM.
INLINE VECTOR reduce_lanes(ARGS, const int kind, VECTOR value, __local float4* scratch) {
#if SHUFFLES
#pragma unroll
  for (int mask = REDUCE_GROUPS; mask < min(SHUFFLE_WIDTH, GROUP_SIZE); mask *= 2) {
    float4 other;
    EXCHANGE4(other, value, mask);
    value = COMBINE(kind, value, other);
  }
  __local float4* parts = scratch + (kind == SUM) * GROUP_SIZE;
  if (MOD(LANE, SHUFFLE_WIDTH) < REDUCE_GROUPS) parts[LANE] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  value = parts[REDUCE_GROUP];
#pragma unroll
  for (int first = SHUFFLE_WIDTH; first < GROUP_SIZE; first += SHUFFLE_WIDTH)
    value = COMBINE(kind, value, parts[first + REDUCE_GROUP]);
#elif COOPERATIVE
  SHARE(value, LANE);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (REDUCE_LANE < LEADERS) {
#pragma unroll 8
    for (int i = 1; i < REDUCE_LANES / LEADERS; ++i)
      value = COMBINE(kind, value, SHARED(LANE + i * LEADERS * REDUCE_GROUPS));
    SHARE(value, GROUP_SIZE + LANE);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  value = SHARED(GROUP_SIZE + REDUCE_GROUP);
#pragma unroll
  for (int i = 1; i < LEADERS; ++i)
    value = COMBINE(kind, value, SHARED(GROUP_SIZE + REDUCE_GROUP + i * REDUCE_GROUPS));
#endif
  return value;
}
