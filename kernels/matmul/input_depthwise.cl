// Input loader for a separable convolution: each slice of the matrix is the result of a depthwise
// convolution and its fused code, computed when it is read.

#include "matmul/window.cl"

// Return the window, with the row in w.
INLINE int4 locate_row(ARGS, const int any_row, const int slice) {
  const int row = min(any_row, args.dst.Rows() - 1);
  int4 cursor = window_at(PASS_ARGS, row);
  cursor.w = row;
  return cursor;
}

INLINE INPUT_SLICE read_input(ARGS, const int4 cursor, const int any_k) {
  const bool exists = !args.ragged || any_k < args.depth;
  const int k = exists ? any_k : 0;
  args.src::type value = args.depthwise_bias.Read(k);
#if LIMITS_UNROLLING
#pragma unroll KERNEL_WIDTH
#else
#pragma unroll
#endif
  for (int n = 0; n < KERNEL_HEIGHT * KERNEL_WIDTH; ++n) {
    const int4 tap = tap_at(PASS_ARGS, cursor, n % KERNEL_WIDTH, n / KERNEL_WIDTH);
    const args.src::type stored = args.src.Read(tap.x, tap.y, k, cursor.z);
    value += (tap.z ? stored : (args.src::type)(PADDING)) *
             args.depthwise_weights.Read(n * args.depth + k);
  }
  args.depthwise.Link(value, cursor.w, k);
#if !INTEGERS
  if (args.src.Channels() % 4) value = first_lanes_float(value, args.src.Channels() - 4 * k);
#endif
  return AS_INPUT(exists ? value : args.src::zero_value);
}
