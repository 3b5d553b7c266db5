// Transposed convolution, as a gather: a work item makes one slice of one pixel from the taps that
// reach it. The weights are an OHWI tensor.

#include "slice_products.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "output_pixel.cl"
  if (b < args.dst.Batch()) {
    const int taps = args.kernel_height * args.kernel_width;
    const int4 filters = slice_channels(s, args.dst.Channels()) * taps;
    const int reach_x = x + args.pad_x, reach_y = y + args.pad_y;
    args.dst::type sum = args.dst::zero_value;
    for (int ky = MOD(reach_y, args.stride_y); ky < args.kernel_height; ky += args.stride_y) {
      for (int kx = MOD(reach_x, args.stride_x); kx < args.kernel_width; kx += args.stride_x) {
        const int in_x = (reach_x - kx) / args.stride_x, in_y = (reach_y - ky) / args.stride_y;
        if (!INSIDE(in_x, args.src.Width()) || !INSIDE(in_y, args.src.Height())) continue;
        const int4 rows = filters + ky * args.kernel_width + kx;
        for (int k = 0; k < args.src.Slices(); ++k) {
          sum += multiply_rows(PASS_ARGS, args.src.Read(in_x, in_y, k, b), rows, k);
        }
      }
    }
#if HAS_BIAS
    sum += SUMMED(args.bias.ReadRow(0, s));
#endif
    args.dst.WriteRow(sum, row, s);
  }
}
