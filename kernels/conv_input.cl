// A convolution's input as a matrix, never stored: a row for each output pixel, and `depth` slices
// in a row, tap after tap. POINTWISE: the matrix is the tensor itself. SEPARABLE: it is the result
// of a depthwise convolution, computed on demand. INTEGERS are padded with their zero point, whose
// share of a sum the bias takes back.
//
// GROUPED: each group of channels has a matrix of its own. Kernels then count the slices of their
// results as if each group had `padded_slices`, so that no tile lies in two.
#if GROUPED
#define TAP_SLICES args.group_inputs
#define GROUP_OF(slice) DIV(slice, args.padded_slices)
#define DST_SLICE(slice)                                                    \
  (MOD(slice, args.padded_slices) < args.group_outputs                      \
       ? GROUP_OF(slice) * args.group_outputs + MOD(slice, args.padded_slices) : INT_MAX)
#else
#define TAP_SLICES args.src.Slices()
#define GROUP_OF(slice) 0
#endif

// A row's window, for a slice of the results: left, top, batch, and then the row if it is
// SEPARABLE, or else its group's first slice. POINTWISE has only that slice and the row. A row past
// the end stands for the last.
INLINE int4 window_of(ARGS, const int any_row, const int slice) {
  const int row = min(any_row, args.dst.Rows() - 1), first_input = GROUP_OF(slice) * TAP_SLICES;
#if POINTWISE
  return (int4)(0, 0, first_input, row);
#else
  const int line = DIV(row, args.dst.Width());
  return (int4)(MOD(row, args.dst.Width()) * args.stride_x - args.pad_x,
                MOD(line, args.dst.Height()) * args.stride_y - args.pad_y,
                args.dst.Batch() == 1 ? 0 : DIV(line, args.dst.Height()),
                SEPARABLE ? row : first_input);
#endif
}

#if !POINTWISE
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
#endif

// Slice `any_k` of a row; zero past the end, which only a `ragged` depth reaches.
INLINE args.src::type read_input(ARGS, const int4 window, const int any_k) {
  const bool exists = !args.ragged || any_k < args.depth;
  const int k = exists ? any_k : 0;
#if POINTWISE
  const args.src::type value = args.src.ReadRow(window.w, GROUPED ? window.z + k : k);
#else
#if SEPARABLE
  args.src::type value = args.depthwise_bias.Read(k);
#pragma unroll
  for (int tap = 0; tap < KERNEL_HEIGHT * KERNEL_WIDTH; ++tap) {
    value += read_tap(PASS_ARGS, window, tap % KERNEL_WIDTH, tap / KERNEL_WIDTH, k) *
             args.depthwise_weights.Read(tap * args.depth + k);
  }
  args.depthwise.Link(value, window.w, k);
#if !INTEGERS
  if (args.src.Channels() % 4) value = first_lanes_float(value, args.src.Channels() - 4 * k);
#endif
#else
  const int tap = DIV(k, TAP_SLICES);
  const args.src::type value =
      read_tap(PASS_ARGS, window, MOD(tap, args.kernel_width), DIV(tap, args.kernel_width),
               window.w + MOD(k, TAP_SLICES));
#endif
#endif
  return exists ? value : args.src::zero_value;
}
