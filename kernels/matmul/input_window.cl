// Input loader for a convolution (implicit im2col). The matrix has a row for each output pixel,
// which holds the input's slices under each filter tap in turn.

#include "matmul/window.cl"

// Return the window, with the first input slice of the channel group in w.
INLINE int4 locate_row(ARGS, const int row, const int slice) {
  int4 cursor = window_at(PASS_ARGS, min(row, args.dst.Rows() - 1));
  cursor.w = GROUP_OF(slice) * TAP_SLICES;
  return cursor;
}

// Return what `tap_at` gives for slice k of the depth, with the input's slice in w.
INLINE int4 locate_tap(ARGS, const int4 cursor, const int k) {
  const int n = DIV(k, TAP_SLICES);
  int4 tap = tap_at(PASS_ARGS, cursor, MOD(n, args.kernel_width), DIV(n, args.kernel_width));
  tap.w = cursor.w + MOD(k, TAP_SLICES);
  return tap;
}

INLINE INPUT_SLICE read_input(ARGS, const int4 cursor, const int k) {
  const bool exists = !args.ragged || k < args.depth;
  const int4 tap = locate_tap(PASS_ARGS, cursor, exists ? k : 0);
#if PAIRED_READS
  const uint4 stored = args.src.ReadHalvesPair(tap.x, tap.y, tap.w, cursor.z);
#elif HALF_PRODUCTS
  const uint2 stored = args.src.ReadHalves(tap.x, tap.y, tap.w, cursor.z);
#else
  const args.src::type stored = args.src.Read(tap.x, tap.y, tap.w, cursor.z);
#endif
  const INPUT_SLICE value = tap.z ? stored : (INPUT_SLICE)(PADDING);
  return exists ? value : (INPUT_SLICE)(0);
}

#if PANELS
INLINE void copy_input(ARGS, const int4 cursor, const int k, const bool row_exists,
                       __local uint4* to) {
  const bool exists = !args.ragged || k < args.depth;
  const int4 tap = locate_tap(PASS_ARGS, cursor, exists ? k : 0);
#if HALF_PRODUCTS
  args.src.ReadHalvesPairTo(to, row_exists & exists & tap.z, tap.x, tap.y, tap.w, cursor.z);
#else
  args.src.ReadTo(to, row_exists & exists & tap.z, tap.x, tap.y, tap.w, cursor.z);
#endif
}
#endif
