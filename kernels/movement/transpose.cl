// A copy that moves the channels to another axis. A work item reads four slices, and writes their
// transpose as four slices. Neighbouring work items form patches, so that both sides are coalesced.
//
// A channel of dst is `src_step` rows of src, and a channel of src is `dst_step` rows of dst. There
// are up to three other axes, of which 0 is the innermost. `patch` slices of src lie side by side.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE, column = DIV(item, args.patch);
  const int dst_slice = MOD(column, args.dst.Slices()), band = DIV(column, args.dst.Slices());
  const int src_slice = MOD(band, args.patches) * args.patch + MOD(item, args.patch);
  const int matrix = DIV(band, args.patches);
  if (matrix < args.matrices && src_slice < args.src.Slices()) {
    const int i = MOD(matrix, args.size0), j = MOD(DIV(matrix, args.size0), args.size1);
    const int k = DIV(DIV(matrix, args.size0), args.size1);
    const int from = args.origin + i * args.src_step0 + j * args.src_step1 + k * args.src_step2;
    const int to = i * args.dst_step0 + j * args.dst_step1 + k * args.dst_step2;
    const int4 rows = from + slice_channels(dst_slice, args.dst.Channels()) * args.src_step;
    args.src::type a = args.src.ReadRow(rows.x, src_slice), b = args.src.ReadRow(rows.y, src_slice);
    args.src::type c = args.src.ReadRow(rows.z, src_slice), d = args.src.ReadRow(rows.w, src_slice);
    const int end = min(4 * src_slice + 4, args.src.Channels());
#pragma unroll 1
    for (int channel = 4 * src_slice; channel < end; ++channel) {
      const args.dst::type value = (args.dst::type)(a.x, b.x, c.x, d.x);
      args.dst.WriteRow(value, to + channel * args.dst_step, dst_slice);
      a = a.yzwx;
      b = b.yzwx;
      c = c.yzwx;
      d = d.yzwx;
    }
  }
}
