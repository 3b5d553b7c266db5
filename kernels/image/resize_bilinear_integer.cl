// Bilinear resizing of integers. A work item computes one slice of one pixel.
//
// For each output position, `lines` and `columns` hold the two source indices and the weight of the
// second. The weight is in 1024ths, or with FLOAT_WEIGHTS it is the bits of a float.

#include "lib/fixed_point.cl"

#if FLOAT_WEIGHTS
INLINE float4 weighted(ARGS, const int4 value, const float down, const float across) {
  return rounded_product(rounded_product(convert_float4(value), (float4)(down)), (float4)(across));
}
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    const int4 across = args.columns.Read(x), down = args.lines.Read(y);
    const int4 top_left = args.src.Read(across.x, down.x, s, b);
    const int4 top_right = args.src.Read(across.y, down.x, s, b);
    const int4 bottom_left = args.src.Read(across.x, down.y, s, b);
    const int4 bottom_right = args.src.Read(across.y, down.y, s, b);
#if FLOAT_WEIGHTS
    const float right = as_float(across.z), bottom = as_float(down.z);
    const float4 sum = weighted(PASS_ARGS, top_left, 1.0f - bottom, 1.0f - right) +
                       weighted(PASS_ARGS, bottom_left, bottom, 1.0f - right) +
                       weighted(PASS_ARGS, top_right, 1.0f - bottom, right) +
                       weighted(PASS_ARGS, bottom_right, bottom, right);
    args.dst.WriteRow(convert_int4(sum + 0.5f), row, s);
#else
    const int4 above = top_left * (1024 - across.z) + top_right * across.z;
    const int4 below = bottom_left * (1024 - across.z) + bottom_right * across.z;
    // The sum needs 36 bits, so its lowest ten are kept apart. Halves round away from zero.
    const int4 low = (above & 1023) * (1024 - down.z) + (below & 1023) * down.z;
    const int4 high = (above >> 10) * (1024 - down.z) + (below >> 10) * down.z + (low >> 10);
    args.dst.WriteRow((high + 512 + ((high < 0) & ((low & 1023) == 0))) >> 10, row, s);
#endif
  }
}
