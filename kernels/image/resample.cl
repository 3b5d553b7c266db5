// Samples src bilinearly at the (x, y) that `warp` gives for each pixel, with zeros around it.
// A work item computes one slice of one pixel.

INLINE float4 pixel(ARGS, const int x, const int y, const int s, const int b) {
  if (!INSIDE(x, args.src.Width()) || !INSIDE(y, args.src.Height())) return (float4)(0.0f);
  return args.src.Read(x, y, s, b);
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    // Coordinates further outside, and NaN, are clamped to a position that also samples zeros.
    const float2 at = fmin(fmax(args.warp.Read(x, y, 0, b).xy, (float2)(-2.0f)),
                           (float2)(args.src.Width(), args.src.Height()));
    const int2 low = convert_int2(floor(at));
    const float2 part = at - floor(at), rest = 1.0f - part;
    const float4 above = pixel(PASS_ARGS, low.x, low.y, s, b) * rest.x +
                         pixel(PASS_ARGS, low.x + 1, low.y, s, b) * part.x;
    const float4 below = pixel(PASS_ARGS, low.x, low.y + 1, s, b) * rest.x +
                         pixel(PASS_ARGS, low.x + 1, low.y + 1, s, b) * part.x;
    args.dst.WriteRow(above * rest.y + below * part.y, row, s);
  }
}
