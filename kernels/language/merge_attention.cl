// Writes the merged attention of all heads, a slice for each work item.

#include "language/merge_splits.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE, head_slices = args.src.Slices() - 1;
  if (item < args.dst.Rows() * args.dst.Slices()) {
    const float4 value = merged_slice(PASS_ARGS, DIV(item, head_slices), MOD(item, head_slices));
    args.dst.WriteRow(value, DIV(item, args.dst.Slices()), MOD(item, args.dst.Slices()));
  }
}
