// Input loader for a convolution (implicit im2col). The matrix has a row for each output pixel,
// which holds the input's slices under each filter tap in turn.

#include "matmul/window.cl"

// Return the window, with the first input slice of the channel group in w.
INLINE int4 locate_row(ARGS, const int row, const int slice) {
  int4 cursor = window_at(PASS_ARGS, min(row, args.dst.Rows() - 1));
  cursor.w = GROUP_OF(slice) * TAP_SLICES;
  return cursor;
}

INLINE INPUT_SLICE read_input(ARGS, const int4 cursor, const int any_k) {
  const bool exists = !args.ragged || any_k < args.depth;
  const int k = exists ? any_k : 0, n = DIV(k, TAP_SLICES), s = cursor.w + MOD(k, TAP_SLICES);
  const int4 tap = tap_at(PASS_ARGS, cursor, MOD(n, args.kernel_width), DIV(n, args.kernel_width));
#if PAIRED_READS
  const uint4 stored = args.src.ReadHalvesPair(tap.x, tap.y, s, cursor.z);
#elif HALF_PRODUCTS
  const uint2 stored = args.src.ReadHalves(tap.x, tap.y, s, cursor.z);
#else
  const args.src::type stored = args.src.Read(tap.x, tap.y, s, cursor.z);
#endif
  const INPUT_SLICE value = tap.z ? stored : (INPUT_SLICE)(PADDING);
  return exists ? value : (INPUT_SLICE)(0);
}
