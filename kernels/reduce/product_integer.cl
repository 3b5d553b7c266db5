// The product of each column of quantized integers, rescaled after every factor.
// A work item computes one slice.

#include "lib/fixed_point.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int s = tile * GROUP_SIZE + LANE;
  if (s < args.dst.Slices()) {
    int4 product = args.src.ReadRow(0, s) - args.zero_point;
    for (int row = 1; row < args.src.Rows(); ++row) {
      const long4 factor = convert_long4(args.src.ReadRow(row, s) - args.zero_point);
      product = rescale_wide(convert_long4(product) * factor, (int4)(args.multiplier),
                             (int4)(args.shift));
    }
    args.dst.WriteRow(product, 0, s);
  }
}
