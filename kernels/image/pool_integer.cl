// Maximum or rounded AVERAGE of integers over a window, without the padding.
// A work item computes one slice of one pixel.

#include "lib/fixed_point.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    const int2 corner = (int2)(x * args.stride_x - args.pad_x, y * args.stride_y - args.pad_y);
    const int2 first = max(corner, (int2)(0));
    const int2 end = min(corner + (int2)(args.kernel_width, args.kernel_height),
                         (int2)(args.src.Width(), args.src.Height()));
    int4 result = (int4)(AVERAGE ? 0 : INT_MIN);
    for (int in_y = first.y; in_y < end.y; ++in_y) {
      for (int in_x = first.x; in_x < end.x; ++in_x) {
        const int4 value = args.src.Read(in_x, in_y, s, b);
        result = AVERAGE ? add_sat(result, value) : max(result, value);
      }
    }
#if AVERAGE
    result = rounding_divide(result, (int4)((end.x - first.x) * (end.y - first.y)));
#endif
    args.dst.WriteRow(result, row, s);
  }
}
