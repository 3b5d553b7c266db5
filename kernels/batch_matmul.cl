// Products of matrices that are computed at run time, with broadcast batches and either operand
// transposed. A work item makes one slice of ROWS rows. `src` is on the left, `weights` on the
// right.

#include "conv_output.cl"
#include "conv_terms.cl"

// The matrix of an operand that belongs to `batch`: up to four batch axes, 0 the innermost.
#define MATRIX(batch, step0, step1, step2, step3)                                     \
  (MOD(batch, args.size0) * (step0) + MOD(DIV(batch, args.size0), args.size1) * (step1) + \
   MOD(DIV(batch, args.size0 * args.size1), args.size2) * (step2) +                    \
   DIV(batch, args.size0 * args.size1 * args.size2) * (step3))

// Slice k of the depth in a row of the left matrix, with zeros past the end.
INLINE args.dst::type read_left(ARGS, const int matrix, const int row, const int k) {
#if LEFT_TRANSPOSED
  const int4 at = (matrix * args.depth + slice_channels(k, args.depth)) * args.rows + row;
  const args.src::type stored = (args.src::type)(args.src.ReadFlat(at.x), args.src.ReadFlat(at.y),
                                                 args.src.ReadFlat(at.z), args.src.ReadFlat(at.w));
#else
  const args.src::type stored = args.src.ReadRow(matrix * args.rows + row, k);
#endif
#if INTEGERS
  return SUMMED(first_lanes_int(INPUT(stored), args.depth - 4 * k));
#else
  return args.depth % 4 ? first_lanes_float(stored, args.depth - 4 * k) : stored;
#endif
}

// Slice s of the right matrix's four rows that slice k of the depth meets.
INLINE void read_right(ARGS, const int matrix, const int k, const int s, args.dst::type* factors) {
#if RIGHT_TRANSPOSED
  const int4 rows = matrix * args.dst.Channels() + slice_channels(s, args.dst.Channels());
  const int slice = k;
#else
  const int4 rows = matrix * args.depth + slice_channels(k, args.depth);
  const int slice = s;
#endif
  const args.dst::type x = SUMMED(WEIGHT(args.weights.ReadRow(rows.x, slice)));
  const args.dst::type y = SUMMED(WEIGHT(args.weights.ReadRow(rows.y, slice)));
  const args.dst::type z = SUMMED(WEIGHT(args.weights.ReadRow(rows.z, slice)));
  const args.dst::type w = SUMMED(WEIGHT(args.weights.ReadRow(rows.w, slice)));
#if RIGHT_TRANSPOSED
  factors[0] = (args.dst::type)(x.x, y.x, z.x, w.x);
  factors[1] = (args.dst::type)(x.y, y.y, z.y, w.y);
  factors[2] = (args.dst::type)(x.z, y.z, z.z, w.z);
  factors[3] = (args.dst::type)(x.w, y.w, z.w, w.w);
#else
  // The last row stands in past the end, and may be infinite.
  const int left = args.depth % 4 ? args.depth - 4 * k : 4;
  factors[0] = x;
  factors[1] = left > 1 ? y : args.dst::zero_value;
  factors[2] = left > 2 ? z : args.dst::zero_value;
  factors[3] = left > 3 ? w : args.dst::zero_value;
#endif
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE, s = MOD(item, args.dst.Slices());
  const int run = DIV(item, args.dst.Slices()), runs = DIV(args.rows + ROWS - 1, ROWS);
  const int batch = DIV(run, runs), first_row = MOD(run, runs) * ROWS;
  if (batch < DIV(args.dst.Rows(), args.rows)) {
    const int left =
        MATRIX(batch, args.left_step0, args.left_step1, args.left_step2, args.left_step3);
    const int right =
        MATRIX(batch, args.right_step0, args.right_step1, args.right_step2, args.right_step3);
    args.dst::type sums[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) sums[r] = args.dst::zero_value;
#pragma unroll 2
    for (int k = 0; 4 * k < args.depth; ++k) {
      args.dst::type factors[4];
      read_right(PASS_ARGS, right, k, s, factors);
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const args.dst::type input =
            read_left(PASS_ARGS, left, min(first_row + r, args.rows - 1), k);
        sums[r] = sums[r] + input.x * factors[0] + input.y * factors[1] + input.z * factors[2] +
                  input.w * factors[3];
      }
    }
    WRITE_RESULTS(ROWS, sums[i],
                  first_row + i < args.rows ? batch * args.rows + first_row + i : INT_MAX, s);
  }
}
