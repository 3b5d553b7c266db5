// Any convolution: groups, depth multipliers, weights that are computed at run time.
// A work item computes one slice of one pixel, an element at a time.

#include "matmul/zero_points.cl"

INLINE args.dst::scalar_type convolve(ARGS, const int row, const int channel) {
  if (channel >= args.dst.Channels()) return 0;
  const int line = DIV(row, args.out_width), b = DIV(line, args.out_height);
  const int left = MOD(row, args.out_width) * args.stride_x - args.pad_x;
  const int top = MOD(line, args.out_height) * args.stride_y - args.pad_y;
  const int first_input = DIV(channel, args.group_outputs) * args.group_inputs;
  args.dst::scalar_type sum = 0;
  for (int ky = 0; ky < args.kernel_height; ++ky) {
    for (int kx = 0; kx < args.kernel_width; ++kx) {
      const int x = left + kx * args.dilation_x, y = top + ky * args.dilation_y;
      if (!INSIDE(x, args.in_width) || !INSIDE(y, args.in_height)) continue;
      const int pixel = (b * args.in_height + y) * args.in_width + x;
      const int input = pixel * args.src.Channels() + first_input;
      const int weight = channel * args.weights_per_output +
                         (ky * args.kernel_width + kx) * args.weights_per_tap;
      for (int c = 0; c < args.group_inputs; ++c)
        sum += INPUT(args.src.ReadFlat(input + c)) *
               (args.dst::scalar_type)WEIGHT(args.weights.ReadFlat(weight + c));
    }
  }
#if HAS_BIAS
  sum += args.bias.ReadFlat(channel);
#endif
  return sum;
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
    const args.dst::type sum =
        (args.dst::type)(convolve(PASS_ARGS, row, 4 * s), convolve(PASS_ARGS, row, 4 * s + 1),
                         convolve(PASS_ARGS, row, 4 * s + 2), convolve(PASS_ARGS, row, 4 * s + 3));
    args.dst.WriteRow(sum, row, s);
  }
}
