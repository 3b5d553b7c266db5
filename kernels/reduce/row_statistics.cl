// A normalization over the channels: one or TWO reductions of each row, then fused code that uses
// their results. Fused code also computes the terms of each reduction, and the second reduction's
// terms may use the first's result.
//
// ROW_LANES neighbouring work items compute one row, in float. Fused code gets the norm's input as
// `source`. If a work item has few slices, it reads them once, and HELD is their number.

#include "lib/combine.cl"

#define ROW_LANE MOD(LANE, ROW_LANES)
#define OWN_SLICE(i) (ROW_LANE + (i) * ROW_LANES)
#define LAST_SLICE (args.dst.Slices() - 1)

#if HAS_SOURCE
#define READ_SOURCE(s) args.src.ReadRow(row, s)
#else
#define READ_SOURCE(s) (float4)(0.0f)
#endif
#if HELD
#define FOR_OWN_SLICES(i) _Pragma("unroll") for (int i = 0; i < HELD; ++i)
#define SOURCE(i) held[i]
#else
#define FOR_OWN_SLICES(i) for (int i = 0; OWN_SLICE(i) <= LAST_SLICE; ++i)
#define SOURCE(i) READ_SOURCE(OWN_SLICE(i))
#endif

// Combine `value` over the lanes of a row: first within teams, then over their totals.
#define TEAMS (ROW_LANES / TEAM_LANES)
INLINE float across_row(ARGS, const int kind, float value, __local float* shared) {
#if SHUFFLES
#pragma unroll
  for (int mask = 1; mask < TEAM_LANES; mask *= 2) {
    float other;
    EXCHANGE(other, value, mask, shared + GROUP_SIZE);
    value = COMBINE(kind, value, other);
  }
#elif TEAM_LANES > 1
  shared[GROUP_SIZE + LANE] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  const __local float* team = shared + GROUP_SIZE + LANE - MOD(LANE, TEAM_LANES);
  value = team[0];
#pragma unroll
  for (int i = 1; i < TEAM_LANES; ++i) value = COMBINE(kind, value, team[i]);
#endif
#if TEAMS > 1
  if (MOD(LANE, TEAM_LANES) == 0) shared[DIV(LANE, TEAM_LANES)] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  const __local float* totals = shared + DIV(LANE, ROW_LANES) * TEAMS;
  value = totals[0];
#pragma unroll
  for (int i = 1; i < TEAMS; ++i) value = COMBINE(kind, value, totals[i]);
#endif
  return value;
}

// Each statistic has 2 * GROUP_SIZE floats of scratch to itself, from `place` on.
#define STATISTIC(result, kind, divisor, place, make_term)                                     \
  float4 result = (float4)(NEUTRAL(kind));                                                     \
  FOR_OWN_SLICES(i) {                                                                          \
    const int s = min(OWN_SLICE(i), LAST_SLICE);                                               \
    const int4 exists = 4 * OWN_SLICE(i) + (int4)(0, 1, 2, 3) < args.dst.Channels();           \
    const float4 term = make_term;                                                             \
    result = select(result, COMBINE(kind, result, term), exists);                              \
  }                                                                                            \
  result.xy = COMBINE(kind, result.xy, result.zw);                                             \
  result.x = COMBINE(kind, result.x, result.y);                                                \
  result = (float4)(across_row(PASS_ARGS, kind, result.x, (__local float*)scratch + (place)) / \
                    (divisor))

INLINE float4 first_term(ARGS, const float4 source, const int row, const int s) {
  float4 term;
  args.first.Link(term, row, s);
  return term;
}

INLINE float4 second_term(ARGS, const float4 source, const float4 first, const int row,
                          const int s) {
  float4 term;
  args.second.Link(term, row, s);
  return term;
}

INLINE float4 normalized(ARGS, const float4 source, const float4 first, const float4 second,
                         const int row, const int s) {
  float4 value;
  args.dst.Link(value, row, s);
  return value;
}

INLINE void store_result(ARGS, const float4 value, const int row, const int s) {
  if (row < args.dst.Rows() && s <= LAST_SLICE) args.dst.StoreRow(value, row, s);
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int any_row = tile * (GROUP_SIZE / ROW_LANES) + DIV(LANE, ROW_LANES);
  const int row = min(any_row, args.dst.Rows() - 1);
  AWAIT_INPUTS;
#if HELD
  float4 held[HELD];
  FOR_OWN_SLICES(i) held[i] = READ_SOURCE(min(OWN_SLICE(i), LAST_SLICE));
#endif
  STATISTIC(first, FIRST_KIND, args.first_divisor, 0, first_term(PASS_ARGS, SOURCE(i), row, s));
#if TWO
  STATISTIC(second, SECOND_KIND, args.second_divisor, 2 * GROUP_SIZE,
            second_term(PASS_ARGS, SOURCE(i), first, row, s));
#else
  const float4 second = first;
#endif
#define RESULT(i) \
  normalized(PASS_ARGS, SOURCE(i), first, second, row, min(OWN_SLICE(i), LAST_SLICE))
#if HELD
  FOR_OWN_SLICES(i) held[i] = RESULT(i);  // All reads of the fused code come before the stores.
  FOR_OWN_SLICES(i) store_result(PASS_ARGS, held[i], any_row, OWN_SLICE(i));
#else
  FOR_OWN_SLICES(i) store_result(PASS_ARGS, RESULT(i), any_row, OWN_SLICE(i));
#endif
}
