// Merges pairs of sorted runs of `length` indices, and keeps the first `kept` of each pair. A work
// item computes one slice, and finds by binary search how much of each run precedes that slice.

#include "lib/order.cl"

INLINE int position_in(ARGS, const int row, const int run, const int rank) {
  const int channel = run * args.length + rank;
  if (rank >= args.length || channel >= args.src.Channels()) return args.count;
  return args.src.ReadFlat(row * args.src.Channels() + channel);
}

INLINE bool comes_first(ARGS, const int row, const int i, const int j) {
  return precedes(PASS_ARGS, key_at(PASS_ARGS, row, i), i, key_at(PASS_ARGS, row, j), j);
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
    const int left = 2 * DIV(4 * s, args.kept), rank = MOD(4 * s, args.kept);
    int taken = max(0, rank - args.length);  // The number of entries taken from the left run.
    for (int most = min(rank, args.length); taken < most;) {
      const int middle = taken + (most - taken) / 2;
      const bool more = comes_first(PASS_ARGS, row, position_in(PASS_ARGS, row, left, middle),
                                    position_in(PASS_ARGS, row, left + 1, rank - 1 - middle));
      taken = more ? middle + 1 : taken;
      most = more ? most : middle;
    }
    int4 merged = (int4)(0);
    for (int lane = 0; lane < 4; ++lane) {
      const int i = position_in(PASS_ARGS, row, left, taken);
      const int j = position_in(PASS_ARGS, row, left + 1, rank + lane - taken);
      const bool from_left = comes_first(PASS_ARGS, row, i, j);
      merged = (int4)(merged.yzw, from_left ? i : j);
      taken += from_left;
    }
    args.dst.WriteRow(merged, row, s);
  }
}
