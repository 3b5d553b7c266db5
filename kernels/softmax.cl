// Softmax over the channels, or its LOGARITHM, in float. A team makes one row.

#include "team_reduce.cl"

// A slice times beta, with minus infinity in its padding lanes.
INLINE float4 logits(ARGS, const int row, const int s) {
  const int4 exists = (int4)(4 * s) + (int4)(0, 1, 2, 3) < args.src.Channels();
  return select((float4)(-INFINITY), args.src.ReadRow(row, s) * args.beta, exists);
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int any_row = tile * TEAMS + TEAM, row = min(any_row, args.src.Rows() - 1);
  float4 peaks = (float4)(-INFINITY);
  for (int s = MEMBER; s < args.src.Slices(); s += TEAM_SIZE)
    peaks = fmax(peaks, logits(PASS_ARGS, row, s));
  peaks = reduce_team(PASS_ARGS, MAXIMUM, peaks, scratch);
  const float peak = fmax(fmax(peaks.x, peaks.y), fmax(peaks.z, peaks.w));

  float4 sums = (float4)(0.0f);
  for (int s = MEMBER; s < args.src.Slices(); s += TEAM_SIZE)
    sums += exp(logits(PASS_ARGS, row, s) - peak);
  sums = reduce_team(PASS_ARGS, SUM, sums, scratch);
  const float sum = sums.x + sums.y + sums.z + sums.w;

  for (int s = MEMBER; s < args.src.Slices() && any_row == row; s += TEAM_SIZE)
#if LOGARITHM
    args.dst.WriteRow(logits(PASS_ARGS, row, s) - peak - log(sum), row, s);
#else
    args.dst.WriteRow(exp(logits(PASS_ARGS, row, s) - peak) / sum, row, s);
#endif
}
