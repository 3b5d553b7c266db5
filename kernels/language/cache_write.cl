// Writes the new tokens' keys or values into their cache, in place. As in DYNAMIC_UPDATE_SLICE, the
// first position is moved so that they fit. A work item computes one slice.

#include "language/store_head.cl"
#define STORE(value, index) args.dst.StoreFlat(value, index)

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE, head = DIV(item, args.tokens * HEAD_SLICES);
  // Neighbouring work items write neighbouring elements.
  const int token = MOD(COLUMNS ? item : DIV(item, HEAD_SLICES), args.tokens);
  const int s = MOD(COLUMNS ? DIV(item, args.tokens) : item, HEAD_SLICES);
  if (head < args.heads) {
    const int first = clamp(args.starts.ReadFlat(2 + COLUMNS), 0, args.length - args.tokens);
    const float4 slice = read_fresh(PASS_ARGS, head, token, s);
    STORE_HEAD_SLICE(STORE, COLUMNS, slice, head, first + token, s);
  }
}
