// Copies, and elementwise operators that have no producer to fuse into. The fused code in WriteRow
// does all the work. A work item computes one slice of one row.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) args.dst.WriteRow(args.dst::zero_value, row, s);
}
