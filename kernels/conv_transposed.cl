// Transposed convolution, as a gather: a work item makes one slice of one pixel from the taps that
// reach it. The weights are an OHWI tensor.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "output_pixel.cl"
  if (b < args.dst.Batch()) {
    const int taps = args.kernel_height * args.kernel_width;
    const int4 filters = slice_channels(s, args.dst.Channels()) * taps;
    const int reach_x = x + args.pad_x, reach_y = y + args.pad_y;
    float4 sum = (float4)(0.0f);
    for (int ky = MOD(reach_y, args.stride_y); ky < args.kernel_height; ky += args.stride_y) {
      for (int kx = MOD(reach_x, args.stride_x); kx < args.kernel_width; kx += args.stride_x) {
        const int in_x = (reach_x - kx) / args.stride_x, in_y = (reach_y - ky) / args.stride_y;
        if (!INSIDE(in_x, args.src.Width()) || !INSIDE(in_y, args.src.Height())) continue;
        const int4 rows = filters + ky * args.kernel_width + kx;
        for (int k = 0; k < args.src.Slices(); ++k) {
          const float4 input = args.src.Read(in_x, in_y, k, b);
          sum += (float4)(dot(input, args.weights.ReadRow(rows.x, k)),
                          dot(input, args.weights.ReadRow(rows.y, k)),
                          dot(input, args.weights.ReadRow(rows.z, k)),
                          dot(input, args.weights.ReadRow(rows.w, k)));
        }
      }
    }
#if HAS_BIAS
    sum += args.bias.ReadRow(0, s);
#endif
    args.dst.WriteRow(sum, row, s);
  }
}
