// Nearest-neighbour resizing. `centre` is 0.5 with half-pixel centres, else 0.
// A work item computes one slice of one pixel.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    const float2 at = ((float2)(x, y) + args.centre) * (float2)(args.scale_x, args.scale_y);
    const int2 nearest = min(convert_int2(args.align_corners ? round(at) : floor(at)),
                             (int2)(args.src.Width() - 1, args.src.Height() - 1));
    args.dst.WriteRow(args.src.Read(nearest.x, nearest.y, s, b), row, s);
  }
}
