// Fills dst from the indices in src that `source_of(ARGS, index)` returns. For a negative index,
// dst gets zero, the scalar `fill` (HAS_FILL), or the corresponding element of `base` (HAS_BASE).
// Indices count rows of channels with WHOLE_ROWS, slices with WHOLE_SLICES, and otherwise elements.
// A work item computes one slice.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
#if HAS_FILL
    const args.dst::scalar_type fill = args.fill.ReadFlat(0);
#else
    const args.dst::scalar_type fill = 0;
#endif
#if WHOLE_ROWS
    const int source = source_of(PASS_ARGS, row);
    args.dst::type value = (args.dst::type)(fill);
#if HAS_BASE
    if (source < 0) value = args.base.ReadRow(row, s);
#endif
    if (source >= 0) value = args.src.ReadRow(source, s);
#elif WHOLE_SLICES
    const int source = source_of(PASS_ARGS, item);
    args.dst::type value = (args.dst::type)(fill);
    if (source >= 0)
      value = args.src.ReadRow(DIV(source, args.src.Slices()), MOD(source, args.src.Slices()));
#else
    args.dst::scalar_type lanes[4];
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      const int channel = min(4 * s + lane, args.dst.Channels() - 1);
      const int source = source_of(PASS_ARGS, row * args.dst.Channels() + channel);
      lanes[lane] = source < 0 ? fill : args.src.ReadFlat(source);
#if HAS_BASE
      if (source < 0) lanes[lane] = args.base.ReadFlat(row * args.dst.Channels() + channel);
#endif
    }
    const args.dst::type value = (args.dst::type)(lanes[0], lanes[1], lanes[2], lanes[3]);
#endif
    args.dst.WriteRow(value, row, s);
  }
}
