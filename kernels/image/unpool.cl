// Max unpooling: writes each value to the window position that its index names, and zeros
// elsewhere. Where windows overlap, the last one wins. A work item computes one slice of one pixel.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    const int reach_x = x + args.pad_x, reach_y = y + args.pad_y;
    const int last_x = min(DIV(reach_x, args.stride_x), args.src.Width() - 1);
    const int last_y = min(DIV(reach_y, args.stride_y), args.src.Height() - 1);
    const int first_x = DIV(max(reach_x - args.kernel_width + args.stride_x, 0), args.stride_x);
    const int first_y = DIV(max(reach_y - args.kernel_height + args.stride_y, 0), args.stride_y);
    float4 result = (float4)(0.0f);
    for (int in_y = first_y; in_y <= last_y; ++in_y) {
      for (int in_x = first_x; in_x <= last_x; ++in_x) {
        const int position = (reach_y - in_y * args.stride_y) * args.kernel_width +
                             reach_x - in_x * args.stride_x;
        const int4 index = convert_int4_sat_rte(args.indices.Read(in_x, in_y, s, b));
        result = select(result, args.src.Read(in_x, in_y, s, b), index == position);
      }
    }
    args.dst.WriteRow(result, row, s);
  }
}
