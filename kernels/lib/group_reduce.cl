// A work group is split into REDUCTION_GROUPS reduction groups of REDUCTION_LANES work items, each
// of which computes one result. The groups are interleaved, so neighbouring work items belong to
// neighbouring reduction groups.

#define TEAMS (GROUP_SIZE / TEAM_SIZE)
#define TEAM MOD(LANE, TEAMS)
#define MEMBER DIV(LANE, TEAMS)
#define LEADERS (TEAM_SIZE < 8 ? TEAM_SIZE : 8)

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
// GROUP_SIZE vectors of scratch.
INLINE VECTOR reduce_team(ARGS, const int kind, VECTOR value, __local float4* scratch) {
#if TEAMWORK
  SHARE(value, LANE);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (MEMBER < LEADERS) {
#pragma unroll 8
    for (int i = 1; i < TEAM_SIZE / LEADERS; ++i)
      value = COMBINE(kind, value, SHARED(LANE + i * LEADERS * TEAMS));
    SHARE(value, GROUP_SIZE + LANE);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  value = SHARED(GROUP_SIZE + TEAM);
#pragma unroll
  for (int i = 1; i < LEADERS; ++i)
    value = COMBINE(kind, value, SHARED(GROUP_SIZE + TEAM + i * TEAMS));
#endif
  return value;
}
