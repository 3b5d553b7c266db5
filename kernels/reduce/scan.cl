// Cumulative sums along an axis of `count` elements, which is cut into `chunks` chunks of `chunk`
// elements. With HAS_CARRY, each chunk starts from its entry in `carry`.
//
// With WHOLE_ROWS, the axis has a stride of `inner` rows, and a work item scans one slice through
// one chunk. Otherwise the axis is the channels, and a work item scans one chunk of one row.

#include "lib/combine.cl"

#define ADVANCE(value, written)          \
  written = sum;                         \
  sum = COMBINE(SUM, sum, value);        \
  written = args.exclusive ? written : sum

INLINE void scan_chunk(ARGS, const int item) {
  VECTOR sum = (VECTOR)(0), written;
#if WHOLE_ROWS
  const int s = MOD(item, args.dst.Slices()), line = DIV(item, args.dst.Slices());
  const int part = DIV(line, args.inner), begin = MOD(part, args.chunks) * args.chunk;
  const int length = min(args.chunk, args.count - begin);
  const int first =
      (DIV(part, args.chunks) * args.count + begin) * args.inner + MOD(line, args.inner);
#if HAS_CARRY
  sum = args.carry.ReadRow(line, s);
#endif
  for (int i = 0; i < length; ++i) {
    const int row = first + (args.reverse ? length - 1 - i : i) * args.inner;
    const VECTOR value = args.src.ReadRow(row, s);
    ADVANCE(value, written);
    args.dst.WriteRow(written, row, s);
  }
#else
  const int row = DIV(item, args.chunks), begin = MOD(item, args.chunks) * (args.chunk / 4);
  const int length = min(args.chunk / 4, args.dst.Slices() - begin);
#if HAS_CARRY
  sum = (VECTOR)(args.carry.ReadFlat(item));
#endif
  for (int i = 0; i < length; ++i) {
    const int s = begin + (args.reverse ? length - 1 - i : i);
    VECTOR rest = args.src.ReadRow(row, s), sums = rest;
    rest = args.reverse ? rest.wzyx : rest;
    for (int lane = 0; lane < 4; ++lane) {  // Only the first lane of `sum` counts.
      ADVANCE(rest, written);
      sums = (VECTOR)(sums.yzw, written.x);
      rest = rest.yzwx;
    }
    args.dst.WriteRow(args.reverse ? sums.wzyx : sums, row, s);
  }
#endif
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  if (item < args.items) scan_chunk(PASS_ARGS, item);
}
