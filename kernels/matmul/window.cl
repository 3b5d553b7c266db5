// The sliding window that the input loaders of convolutions share. INTEGERS are padded with their
// zero point, and the bias subtracts what that adds to a sum.

#include "matmul/groups.cl"

// Returns the left column, the top line and the batch of an output pixel's window.
INLINE int4 window_at(ARGS, const int row) {
  const int line = DIV(row, args.dst.Width());
  return (int4)(MOD(row, args.dst.Width()) * args.stride_x - args.pad_x,
                MOD(line, args.dst.Height()) * args.stride_y - args.pad_y,
                args.dst.Batch() == 1 ? 0 : DIV(line, args.dst.Height()), 0);
}

INLINE args.src::type read_tap(ARGS, const int4 window, const int kx, const int ky, const int s) {
  const int x = window.x + kx * args.dilation_x, y = window.y + ky * args.dilation_y;
  const bool inside = INSIDE(x, args.src.Width()) & INSIDE(y, args.src.Height());
  // Reading a valid address either way keeps the loads free of branches, so they overlap.
  const args.src::type value = args.src.Read(inside ? x : 0, inside ? y : 0, s, window.z);
#if INTEGERS
  return inside ? value : (int4)(args.input_zero_point);
#else
  return inside ? value : (float4)(0.0f);
#endif
}
