// Fills dst with `element(ARGS, index)`, by row-major index. A work item computes one slice.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
    const int4 at = row * args.dst.Channels() + slice_channels(s, args.dst.Channels());
    const args.dst::type value =
        (args.dst::type)(element(PASS_ARGS, at.x), element(PASS_ARGS, at.y),
                         element(PASS_ARGS, at.z), element(PASS_ARGS, at.w));
    args.dst.WriteRow(value, row, s);
  }
}
