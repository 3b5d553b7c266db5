// One pass of a Walsh-Hadamard transform along the channels. A work item computes one slice from
// `radix` slices that are `stride` apart. It also transforms runs of `lanes` (1, 2 or 4) within
// the slice, and multiplies by `factor`.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
    const int own = MOD(DIV(s, args.stride), args.radix);
    float4 sum = (float4)(0.0f);
    for (int term = 0; term < args.radix; ++term) {
      const float4 value = args.src.ReadRow(row, s + (term - own) * args.stride);
      sum += popcount(term & own) & 1 ? -value : value;
    }
    if (args.lanes >= 2) sum = (float4)(sum.x + sum.y, sum.x - sum.y, sum.z + sum.w, sum.z - sum.w);
    if (args.lanes == 4) sum = (float4)(sum.xy + sum.zw, sum.xy - sum.zw);
    args.dst.WriteRow(sum * args.factor, row, s);
  }
}
