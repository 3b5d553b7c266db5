// A user's custom operator. A work item runs its statements for one slice of one pixel.

INLINE void compute_slice(ARGS, const int x, const int y, const int s, const int b, const int row) {
STATEMENTS
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) compute_slice(PASS_ARGS, x, y, s, b, row);
}
