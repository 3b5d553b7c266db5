// Softmax over the channels, or its LOGARITHM, in float. A reduction group computes one row.

#include "lib/group_reduce.cl"

// Beta scales each value's distance from the row's maximum. Scaling before the subtraction could
// overflow or lose precision. For a negative beta, the row is negated first.
#define SIGN (args.beta < 0.0f ? -1.0f : 1.0f)

INLINE float4 without_padding(ARGS, const float4 value, const int s) {
  const int4 exists = (int4)(4 * s) + (int4)(0, 1, 2, 3) < args.src.Channels();
  return select((float4)(-INFINITY), value, exists);
}

INLINE float4 logits(ARGS, const int row, const int s, const float maximum) {
  return without_padding(PASS_ARGS,
                         (SIGN * args.src.ReadRow(row, s) - maximum) * fabs(args.beta), s);
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int any_row = tile * REDUCE_GROUPS + REDUCE_GROUP, row = min(any_row, args.src.Rows() - 1);
  const int slices = any_row == row ? args.src.Slices() : 0;
  float4 maxima = (float4)(-INFINITY);
  for (int s = REDUCE_LANE; s < slices; s += REDUCE_LANES)
    maxima = fmax(maxima, without_padding(PASS_ARGS, SIGN * args.src.ReadRow(row, s), s));
  maxima = reduce_lanes(PASS_ARGS, MAXIMUM, maxima, scratch);
  const float maximum = fmax(fmax(maxima.x, maxima.y), fmax(maxima.z, maxima.w));

  float4 sums = (float4)(0.0f);
  for (int s = REDUCE_LANE; s < slices; s += REDUCE_LANES)
    sums += exp(logits(PASS_ARGS, row, s, maximum));
  sums = reduce_lanes(PASS_ARGS, SUM, sums, scratch);
  const float sum = sums.x + sums.y + sums.z + sums.w;

  for (int s = REDUCE_LANE; s < slices; s += REDUCE_LANES)
#if LOGARITHM
    args.dst.WriteRow(logits(PASS_ARGS, row, s, maximum) - log(sum), row, s);
#else
    args.dst.WriteRow(exp(logits(PASS_ARGS, row, s, maximum)) / sum, row, s);
#endif
}
