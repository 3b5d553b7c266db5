// Transposed convolution, as a gather: a work item makes one slice of one pixel from the taps that
// reach it. The weights are an OHWI tensor.

#include "matmul/multiply.cl"
#include "matmul/tensor_operand.cl"
#include "matmul/zero_points.cl"

INLINE args.dst::type read_filter(ARGS, const int tap, const int channel, const int k) {
  const int row = min(channel, args.dst.Channels() - 1) * args.kernel_height * args.kernel_width;
  return SUMMED(WEIGHT(args.weights.ReadRow(row + tap, k)));
}

INLINE args.src::type read_input(ARGS, const int x, const int y, const int k, const int b) {
#if INTEGERS
  return first_lanes_int(INPUT(args.src.Read(x, y, k, b)), args.src.Channels() - 4 * k);
#else
  return args.src.Read(x, y, k, b);
#endif
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    const int reach_x = x + args.pad_x, reach_y = y + args.pad_y;
    args.dst::type sum = args.dst::zero_value;
    for (int ky = MOD(reach_y, args.stride_y); ky < args.kernel_height; ky += args.stride_y) {
      for (int kx = MOD(reach_x, args.stride_x); kx < args.kernel_width; kx += args.stride_x) {
        const int in_x = (reach_x - kx) / args.stride_x, in_y = (reach_y - ky) / args.stride_y;
        if (!INSIDE(in_x, args.src.Width()) || !INSIDE(in_y, args.src.Height())) continue;
        for (int k = 0; k < args.src.Slices(); ++k) {
          args.dst::type block[4];
          READ_TENSOR_BLOCK(block, args.dst::type, read_filter, true, ky * args.kernel_width + kx,
                            k, s);
          const args.src::type input = read_input(PASS_ARGS, in_x, in_y, k, b);
          MULTIPLY_SLICE(sum, input, block);
        }
      }
    }
#if HAS_BIAS
    sum += SUMMED(args.bias.ReadRow(0, s));
#endif
    args.dst.WriteRow(sum, row, s);
  }
}
