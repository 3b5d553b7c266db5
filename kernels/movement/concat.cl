// Concatenates up to four tensors. dst is a sequence of periods of length end3. In each period,
// source i supplies the positions from end(i-1) up to end(i). Positions count slices with
// WHOLE_SLICES, and otherwise elements. A work item computes one slice.

#define FROM(begin, end) (period * ((end) - (begin)) + at - (begin))

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
#if WHOLE_SLICES
    const int period = DIV(item, args.end3), at = MOD(item, args.end3);
    args.dst::type value;
    if (at < args.end0) {
      const int i = FROM(0, args.end0);
      value = args.src0.ReadRow(DIV(i, args.src0.Slices()), MOD(i, args.src0.Slices()));
    } else if (at < args.end1) {
      const int i = FROM(args.end0, args.end1);
      value = args.src1.ReadRow(DIV(i, args.src1.Slices()), MOD(i, args.src1.Slices()));
    } else if (at < args.end2) {
      const int i = FROM(args.end1, args.end2);
      value = args.src2.ReadRow(DIV(i, args.src2.Slices()), MOD(i, args.src2.Slices()));
    } else {
      const int i = FROM(args.end2, args.end3);
      value = args.src3.ReadRow(DIV(i, args.src3.Slices()), MOD(i, args.src3.Slices()));
    }
#else
    args.dst::scalar_type lanes[4];
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      const int index = row * args.dst.Channels() + min(4 * s + lane, args.dst.Channels() - 1);
      const int period = DIV(index, args.end3), at = MOD(index, args.end3);
      lanes[lane] = at < args.end0   ? args.src0.ReadFlat(FROM(0, args.end0))
                    : at < args.end1 ? args.src1.ReadFlat(FROM(args.end0, args.end1))
                    : at < args.end2 ? args.src2.ReadFlat(FROM(args.end1, args.end2))
                                     : args.src3.ReadFlat(FROM(args.end2, args.end3));
    }
    const args.dst::type value = (args.dst::type)(lanes[0], lanes[1], lanes[2], lanes[3]);
#endif
    args.dst.WriteRow(value, row, s);
  }
}
