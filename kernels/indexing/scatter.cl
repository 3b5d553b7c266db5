// Scatter without atomics. Each row of dst starts as that row of `base`, or as a scalar `base`, and
// is combined (KIND) with the rows of `updates` whose id equals its index. `order` sorts the ids
// stably, so a row finds its updates by binary search and applies them in their original order. A
// work item computes one slice.

#include "lib/combine.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
    int rank = 0;
    for (int end = args.count; rank < end;) {
      const int middle = rank + (end - rank) / 2;
      const bool before = args.ids.ReadFlat(args.order.ReadFlat(middle)) < row;
      rank = before ? middle + 1 : rank;
      end = before ? end : middle;
    }
#if SCALAR_BASE
    VECTOR result = (VECTOR)(args.base.ReadFlat(0));
#else
    VECTOR result = args.base.ReadRow(row, s);
#endif
    // A long run of updates is taken eight at a time, so that their reads overlap.
    for (; rank + 8 <= args.count; rank += 8) {
      if (args.ids.ReadFlat(args.order.ReadFlat(rank + 7)) != row) break;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const VECTOR value = args.updates.ReadRow(args.order.ReadFlat(rank + i), s);
        result = KIND == LATEST ? value : COMBINE(KIND, result, value);
      }
    }
    for (; rank < args.count; ++rank) {
      const int update = args.order.ReadFlat(rank);
      if (args.ids.ReadFlat(update) != row) break;
      const VECTOR value = args.updates.ReadRow(update, s);
      result = KIND == LATEST ? value : COMBINE(KIND, result, value);
    }
    args.dst.WriteRow(result, row, s);
  }
}
