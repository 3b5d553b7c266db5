// A group is split into teams of TEAM_SIZE work items that reduce together. The members of a team
// are TEAMS apart, so neighbouring items belong to neighbouring teams.

#define TEAMS (GROUP_SIZE / TEAM_SIZE)
#define TEAM MOD(LANE, TEAMS)
#define MEMBER DIV(LANE, TEAMS)
#define LEADERS (TEAM_SIZE < 8 ? TEAM_SIZE : 8)

#define SUM 0
#define PRODUCT 1
#define MAXIMUM 2
#define MINIMUM 3
#define NEUTRAL(kind) \
  ((kind) == SUM ? 0.0f : (kind) == PRODUCT ? 1.0f : (kind) == MAXIMUM ? -INFINITY : INFINITY)
#define COMBINE(kind, a, b) \
  ((kind) == SUM ? (a) + (b) : (kind) == PRODUCT ? (a) * (b) \
   : (kind) == MAXIMUM ? fmax(a, b) : fmin(a, b))

// Every member gets the result. Needs 2 * GROUP_SIZE vectors of scratch.
INLINE float4 reduce_team(ARGS, const int kind, float4 value, __local float4* scratch) {
#if TEAMWORK
  scratch[LANE] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (MEMBER < LEADERS) {
#pragma unroll 8
    for (int i = 1; i < TEAM_SIZE / LEADERS; ++i)
      value = COMBINE(kind, value, scratch[LANE + i * LEADERS * TEAMS]);
    scratch[GROUP_SIZE + LANE] = value;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  value = scratch[GROUP_SIZE + TEAM];
#pragma unroll
  for (int i = 1; i < LEADERS; ++i)
    value = COMBINE(kind, value, scratch[GROUP_SIZE + TEAM + i * TEAMS]);
#endif
  return value;
}
