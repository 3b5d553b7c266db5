// Input loader for a convolution (implicit im2col). The matrix has a row for each output pixel,
// which holds the input's slices under each filter tap in turn.

#include "matmul/window.cl"

// Returns the window, with the first input slice of the channel group in w.
INLINE int4 locate_row(ARGS, const int row, const int slice) {
  int4 cursor = window_at(PASS_ARGS, min(row, args.dst.Rows() - 1));
  cursor.w = GROUP_OF(slice) * TAP_SLICES;
  return cursor;
}

INLINE args.src::type read_input(ARGS, const int4 cursor, const int any_k) {
  const bool exists = !args.ragged || any_k < args.depth;
  const int k = exists ? any_k : 0, tap = DIV(k, TAP_SLICES);
  const args.src::type value =
      read_tap(PASS_ARGS, cursor, MOD(tap, args.kernel_width), DIV(tap, args.kernel_width),
               cursor.w + MOD(k, TAP_SLICES));
  return exists ? value : args.src::zero_value;
}
