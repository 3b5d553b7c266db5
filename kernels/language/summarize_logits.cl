// Each work group writes the summary of TILE_SLICES slices of the logits.

#include "language/logit_summary.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const float sharpness = SHARPNESS;
  const int end = min((tile + 1) * TILE_SLICES, args.logits.Slices());
  float4 summary = NO_LOGITS;
  for (int s = tile * TILE_SLICES + LANE; s < end; s += GROUP_SIZE)
    summary = add_slice(PASS_ARGS, summary, read_logits(PASS_ARGS, s), s, sharpness);
  summary = join_group(PASS_ARGS, summary, sharpness, scratch);
  if (LANE == 0) args.dst.WriteRow(summary, tile, 0);
}
