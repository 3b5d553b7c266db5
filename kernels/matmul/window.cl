// The sliding window that the input loaders of convolutions share. INTEGERS are padded with their
// zero point, and the bias subtracts what that adds to a sum.

#include "matmul/groups.cl"
#include "matmul/input_type.cl"

// Return the left column, the top line and the batch of an output pixel's window.
INLINE int4 window_at(ARGS, const int row) {
  const int line = DIV(row, args.dst.Width());
  return (int4)(MOD(row, args.dst.Width()) * args.stride_x - args.pad_x,
                MOD(line, args.dst.Height()) * args.stride_y - args.pad_y,
                args.dst.Batch() == 1 ? 0 : DIV(line, args.dst.Height()), 0);
}

// Return a tap's column and line, and in z whether it is inside the image. A tap outside gets a
// valid position too, which keeps the loads free of branches, so that they overlap.
INLINE int4 tap_at(ARGS, const int4 window, const int kx, const int ky) {
  const int x = window.x + kx * args.dilation_x, y = window.y + ky * args.dilation_y;
  const bool inside = INSIDE(x, args.src.Width()) & INSIDE(y, args.src.Height());
  return (int4)(inside ? x : 0, inside ? y : 0, inside, 0);
}

#if INTEGERS
#define PADDING args.input_zero_point
#else
#define PADDING 0
#endif
