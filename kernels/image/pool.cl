// Maximum or AVERAGE over a window, ignoring the padding. With INDICES, the kernel also writes the
// position of the first maximum within the window. A work item computes one slice of one pixel.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#include "lib/output_pixel.cl"
  if (b < args.dst.Batch()) {
    const int left = x * args.stride_x - args.pad_x, top = y * args.stride_y - args.pad_y;
    float4 result = (float4)(AVERAGE ? 0.0f : -INFINITY), index = (float4)(0.0f);
    float count = 0.0f;
    for (int ky = 0; ky < args.kernel_height; ++ky) {
      for (int kx = 0; kx < args.kernel_width; ++kx) {
        const int in_x = left + kx, in_y = top + ky;
        const bool inside = INSIDE(in_x, args.src.Width()) & INSIDE(in_y, args.src.Height());
        const float4 read = args.src.Read(inside ? in_x : 0, inside ? in_y : 0, s, b);
        // Zeros from a PAD that was folded in count as input, unlike the window's own padding.
        const bool counts = INSIDE(in_x + args.zeros_left, args.padded_width) &
                            INSIDE(in_y + args.zeros_above, args.padded_height);
        // Without a branch, the reads of a window overlap.
        const float4 value = inside ? read : (float4)(AVERAGE || counts ? 0.0f : -INFINITY);
        count += counts;
        index = select(index, (float4)(ky * args.kernel_width + kx), value > result);
        result = AVERAGE ? result + value : fmax(result, value);
      }
    }
    args.dst.WriteRow(AVERAGE ? result / count : result, row, s);
#if INDICES
    args.indices.WriteRow(index, row, s);
#endif
  }
}
