// A normalization over the channels: one or TWO reductions of each row, then fused code that uses
// their results. Fused code also computes the terms of each reduction, and the second reduction's
// terms may use the first's result. A reduction group computes one row, in float.

#include "lib/group_reduce.cl"

#define STATISTIC(result, kind, divisor, make_term)                                 \
  float4 result = (float4)(NEUTRAL(kind));                                          \
  for (int s = REDUCE_LANE; s < args.dst.Slices(); s += REDUCE_LANES) {             \
    const int4 exists = (int4)(4 * s) + (int4)(0, 1, 2, 3) < args.dst.Channels();   \
    result = select(result, COMBINE(kind, result, make_term), exists);              \
  }                                                                                 \
  result = reduce_lanes(PASS_ARGS, kind, result, scratch);                          \
  result = COMBINE(kind, result, result.zwxy);                                      \
  result = COMBINE(kind, result, result.yxwz) / (divisor)

INLINE float4 first_term(ARGS, const int row, const int s) {
  float4 term;
  args.first.Link(term, row, s);
  return term;
}

#if TWO
INLINE float4 second_term(ARGS, const float4 first, const int row, const int s) {
  float4 term;
  args.second.Link(term, row, s);
  return term;
}
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int any_row = tile * REDUCE_GROUPS + REDUCE_GROUP, row = min(any_row, args.dst.Rows() - 1);
  STATISTIC(first, FIRST_KIND, args.first_divisor, first_term(PASS_ARGS, row, s));
#if TWO
  STATISTIC(second, SECOND_KIND, args.second_divisor, second_term(PASS_ARGS, first, row, s));
#endif
  for (int s = REDUCE_LANE; s < args.dst.Slices() && any_row == row; s += REDUCE_LANES)
    args.dst.WriteRow((float4)(0.0f), row, s);
}
