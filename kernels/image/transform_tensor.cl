// Samples src bilinearly where a matrix takes the centre of each pixel of dst. A position beyond
// the centres of the outermost pixels gives zeros. A work item computes one slice of one pixel.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    const float4 to_x = args.matrix.ReadRow(4 * b, 0), to_y = args.matrix.ReadRow(4 * b + 1, 0);
    const float4 centre = (float4)(x + 0.5f, y + 0.5f, 0.0f, 1.0f);
    const float2 at = (float2)(dot(to_x, centre), dot(to_y, centre)) - 0.5f;
    const int2 last = (int2)(args.src.Width() - 1, args.src.Height() - 1);
    float4 value = (float4)(0.0f);
    if (at.x >= 0.0f && at.y >= 0.0f && at.x <= last.x && at.y <= last.y) {
      const int2 low = min(convert_int2(at), last), high = min(low + 1, last);
      const float2 part = at - floor(at), rest = 1.0f - part;
      const float4 above = args.src.Read(low.x, low.y, s, b) * rest.x +
                           args.src.Read(high.x, low.y, s, b) * part.x;
      const float4 below = args.src.Read(low.x, high.y, s, b) * rest.x +
                           args.src.Read(high.x, high.y, s, b) * part.x;
      value = above * rest.y + below * part.y;
    }
    args.dst.WriteRow(value, row, s);
  }
}
