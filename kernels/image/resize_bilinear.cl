// Bilinear resizing. `centre` is 0.5 with half-pixel centres, else 0.
// A work item computes one slice of one pixel.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    const float2 at = ((float2)(x, y) + args.centre) * (float2)(args.scale_x, args.scale_y) -
                      args.centre;
    const int2 last = (int2)(args.src.Width() - 1, args.src.Height() - 1);
    const int2 low = clamp(convert_int2(floor(at)), (int2)(0), last);
    const int2 high = clamp(convert_int2(ceil(at)), (int2)(0), last);
    const float2 part = at - floor(at), rest = 1.0f - part;
    const float4 above = args.src.Read(low.x, low.y, s, b) * rest.x +
                         args.src.Read(high.x, low.y, s, b) * part.x;
    const float4 below = args.src.Read(low.x, high.y, s, b) * rest.x +
                         args.src.Read(high.x, high.y, s, b) * part.x;
    args.dst.WriteRow(above * rest.y + below * part.y, row, s);
  }
}
