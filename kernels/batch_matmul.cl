// Products of matrices that are computed at run time, with broadcast batches and either operand
// transposed. A work item makes one slice of one row. `src` is on the left, `weights` on the right.
// With WHOLE_SLICES, the depth is the last axis of both.

#include "slice_products.cl"

// The matrix of an operand that belongs to `batch`: up to four batch axes, 0 the innermost.
#define MATRIX(batch, step0, step1, step2, step3)                                     \
  (MOD(batch, args.size0) * (step0) + MOD(DIV(batch, args.size0), args.size1) * (step1) + \
   MOD(DIV(batch, args.size0 * args.size1), args.size2) * (step2) +                    \
   DIV(batch, args.size0 * args.size1 * args.size2) * (step3))

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
    const int batch = DIV(row, args.rows), columns = args.dst.Channels();
    const int left =
        MATRIX(batch, args.left_step0, args.left_step1, args.left_step2, args.left_step3);
    const int right =
        MATRIX(batch, args.right_step0, args.right_step1, args.right_step2, args.right_step3);
    args.dst::type sum = args.dst::zero_value;
#if WHOLE_SLICES
    const int left_row = left * args.rows + MOD(row, args.rows);
    const int4 right_rows = right * columns + slice_channels(s, columns);
    for (int k = 0; k < args.src.Slices(); ++k)
      sum += multiply_rows(PASS_ARGS, args.src.ReadRow(left_row, k), right_rows, k);
#else
    const int first = left * args.rows * args.depth + MOD(row, args.rows) * args.left_row_step;
    for (int k = 0; k < args.depth; ++k) {
#if RIGHT_TRANSPOSED
      const int4 at = (right * columns + slice_channels(s, columns)) * args.depth + k;
      const args.weights::type factors =
          (args.weights::type)(args.weights.ReadFlat(at.x), args.weights.ReadFlat(at.y),
                             args.weights.ReadFlat(at.z), args.weights.ReadFlat(at.w));
#else
      const args.weights::type factors = args.weights.ReadRow(right * args.depth + k, s);
#endif
      sum += INPUT(args.src.ReadFlat(first + k * args.left_depth_step)) * SUMMED(WEIGHT(factors));
    }
#endif
    args.dst.WriteRow(sum, row, s);
  }
}
